// Expands a program into a command buffer.
#pragma once

#include "engine/backend/vulkan/lowering.h"
#include "engine/backend/vulkan/pipelines.h"

namespace reprise::vulkan {

// Adds every replay of `program` at one size, with a barrier before each op whose declared reads
// and writes meet those of an op since the last barrier. All earlier work must already be ordered.
absl::Status AddProgram(VkCommandBuffer commands, const Device& device, Pipelines& pipelines,
                        const Program& program, const RequestBuffers& request, Bucket bucket);

}  // namespace reprise::vulkan
