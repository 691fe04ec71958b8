// Tries the routes of a Linear on the card.
#pragma once

#include <span>

#include "engine/backend/cuda/launch_linear.h"
#include "engine/backend/gpu/kernel_choices.h"

namespace reprise::cuda {

// A Linear in one replay.
struct LinearUse {
  const Operands* operands;
  op::FusedLinear op;
};

// Chooses one route for `uses`, the Linears that share a job. Overwrites their inputs and results.
absl::StatusOr<LinearRoute> ChooseRoute(const Queue& queue, const Program& program,
                                        const KernelJob& job, std::span<const LinearUse> uses,
                                        LibraryMatmul& library, KernelChoices& choices);

}  // namespace reprise::cuda
