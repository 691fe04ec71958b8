// Tries the kernels of an ExpertLinear on the card.
#pragma once

#include <span>

#include "engine/backend/cuda/launch_experts.h"
#include "engine/backend/gpu/kernel_choices.h"

namespace reprise::cuda {

// An ExpertLinear in one replay.
struct ExpertUse {
  const Operands* operands;
  op::FusedExpertLinear op;
};

// Chooses one kernel for `uses`, the ops that share a job, on rows that choose their experts at
// random. Overwrites the ops' inputs, routes and results.
absl::StatusOr<ExpertKernel> ChooseExpertKernel(const Queue& queue, const Program& program,
                                                const KernelJob& job,
                                                std::span<const ExpertUse> uses,
                                                const LibraryMatmul& library,
                                                KernelChoices& choices);

}  // namespace reprise::cuda
