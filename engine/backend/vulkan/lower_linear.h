// The dispatches of matmuls, with dense matrices or with experts, and of the norm, whose shader
// also prepares a matmul's input.
#pragma once

#include "engine/backend/vulkan/dispatch.h"
#include "engine/backend/vulkan/matmul_kernels.h"
#include "engine/backend/vulkan/replay_context.h"

namespace reprise::vulkan {

GatingArgs GatingArgsOf(const Gating& gating);

Dispatch Normalize(const ReplayContext& context, const op::RmsNorm& op);

// `workspace` gets the prepared input and the sorted choices.
Stages LowerMatmul(const ReplayContext& context, const Matmul& matmul, const MatmulKernel& kernel,
                   const Range& workspace);

// The workspace of a Linear or an ExpertLinear in any arithmetic, or 0 for another op.
int64_t MatmulWorkspaceBytes(const Graph& graph, const Op& op, const StepLimits& limits);

}  // namespace reprise::vulkan
