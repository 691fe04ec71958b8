// Writes a submission's dispatches and barriers into a command buffer.
#pragma once

#include "engine/backend/vulkan/pipelines.h"
#include "engine/backend/vulkan/submission_plan.h"

namespace reprise::vulkan {

absl::Status AddSubmission(VkCommandBuffer commands, const Device& device, Pipelines& pipelines,
                           const Submission& submission);

}  // namespace reprise::vulkan
