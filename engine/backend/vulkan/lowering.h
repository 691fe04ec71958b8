// Turns an op, with one replay's bindings and one bucket's size, into dispatches of shaders.
#pragma once

#include <cstdint>

#include "engine/backend/vulkan/dispatch.h"
#include "engine/backend/vulkan/matmul_kernels.h"
#include "engine/backend/vulkan/replay_context.h"

namespace reprise::vulkan {

// Returns no stages if the op has no rows in this bucket.
Stages Lower(const ReplayContext& context, const Op& op, const ChosenKernels& kernels);

// The temporary memory that an op needs between its own stages.
int64_t WorkspaceBytes(const Graph& graph, const Op& op, const StepLimits& limits);
Range WorkspaceOf(const ReplayContext& context, const Op& op);

}  // namespace reprise::vulkan
