// Writes a submission's dispatches and barriers into a command buffer.
#pragma once

#include <span>

#include "engine/backend/vulkan/pipelines.h"
#include "engine/backend/vulkan/submission_plan.h"

namespace reprise::vulkan {

absl::Status AddCommands(VkCommandBuffer commands, const Device& device, Pipelines& pipelines,
                         std::span<const Submission::Command> list);

}  // namespace reprise::vulkan
