// Tries the attention kernels on the card.
#pragma once

#include <span>

#include "engine/backend/cuda/launch.h"
#include "engine/backend/gpu/attention_plan.h"
#include "engine/backend/gpu/kernel_choices.h"

namespace reprise::cuda {

// An Attention op in one replay.
struct AttentionUse {
  const Operands* operands;
  op::Attention op;
};

// `geometry`, for the tasks and blocks of one kernel.
AttentionGeometry GeometryOfKernel(AttentionGeometry geometry, const AttentionKernel& kernel);

// Such as "streams at 1000": the kind of step on which attention is tried for this many rows.
std::string DescribeTypicalStep(int rows, const StepLimits& limits);

// Chooses among `kernels` on a step that is typical of the job's bucket. Overwrites the op's query
// and result, but not its KV cache.
absl::StatusOr<AttentionKernel> ChooseAttention(const Queue& queue, const Program& program,
                                                const KernelJob& job, const AttentionUse& use,
                                                std::span<const AttentionKernel> kernels,
                                                const LibraryMatmul& library,
                                                KernelChoices& choices);

}  // namespace reprise::cuda
