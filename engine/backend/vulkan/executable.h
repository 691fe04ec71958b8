// A program as one reusable command buffer for each bucket.
#pragma once

#include <memory>

#include "engine/backend/backend.h"
#include "engine/backend/vulkan/pipelines.h"

namespace reprise::vulkan {

// If `eager`, each step is recorded when it is submitted, for its own size.
absl::StatusOr<std::unique_ptr<Executable>> CompileProgram(Device& device, Pipelines& pipelines,
                                                           const Program& program, bool eager);

}  // namespace reprise::vulkan
