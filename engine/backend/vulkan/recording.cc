#include "engine/backend/vulkan/recording.h"

#include "engine/backend/vulkan/commands.h"

namespace reprise::vulkan {
namespace {

// Each buffer is bound with its exact range, and never by address, so that synchronisation
// validation sees every access.
void Bind(VkCommandBuffer commands, const Device& device, VkPipelineLayout layout,
          const std::array<Range, kBindings>& buffers) {
  std::array<VkDescriptorBufferInfo, kBindings> ranges;
  std::array<VkWriteDescriptorSet, kBindings> writes;
  for (uint32_t i = 0; i < kBindings; ++i) {
    const Range& range = buffers[i].buffer != nullptr ? buffers[i] : buffers.front();
    ranges[i] = {range.buffer, static_cast<VkDeviceSize>(range.offset),
                 static_cast<VkDeviceSize>(range.bytes)};
    writes[i] = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                 .dstBinding = i,
                 .descriptorCount = 1,
                 .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                 .pBufferInfo = &ranges[i]};
  }
  device.push_descriptors()(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, kBindings,
                            writes.data());
}

}  // namespace

absl::Status AddCommands(VkCommandBuffer commands, const Device& device, Pipelines& pipelines,
                         std::span<const Submission::Command> list) {
  for (const auto& [follows_barrier, dispatch] : list) {
    if (follows_barrier) AddBarrier(commands);
    ASSIGN_OR_RETURN(VkPipeline pipeline, pipelines.Get(dispatch.variant));
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    Bind(commands, device, pipelines.layout(), dispatch.buffers);
    vkCmdPushConstants(commands, pipelines.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                       sizeof dispatch.constants, &dispatch.constants);
    if (dispatch.grid) {
      vkCmdDispatchIndirect(commands, dispatch.grid->buffer, dispatch.grid->offset);
    } else {
      const auto [x, y, z] = device.GridFor(dispatch.workgroups);
      vkCmdDispatch(commands, x, y, z);
    }
  }
  return absl::OkStatus();
}

}  // namespace reprise::vulkan
