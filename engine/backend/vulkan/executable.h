// Compiles a Program into reusable command buffers for each bucket.
#pragma once

#include <cstdint>
#include <memory>

#include "engine/backend/backend.h"
#include "engine/backend/vulkan/pipelines.h"

namespace reprise::vulkan {

// If `eager`, each step is instead recorded when it is submitted, for its exact size. `work_limit`
// is as for PlanSubmissions.
absl::StatusOr<std::unique_ptr<Executable>> CompileProgram(Device& device, Pipelines& pipelines,
                                                           const Program& program, bool eager,
                                                           int64_t work_limit);

}  // namespace reprise::vulkan
