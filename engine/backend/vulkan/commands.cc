#include "engine/backend/vulkan/commands.h"

namespace reprise::vulkan {
namespace {

constexpr char kRecording[] = "recording commands";

// One side of a barrier: pipeline stages and their accesses.
struct BarrierScope {
  VkPipelineStageFlags stages;
  VkAccessFlags reads;
  VkAccessFlags writes;

  constexpr BarrierScope operator|(const BarrierScope& other) const {
    return {stages | other.stages, reads | other.reads, writes | other.writes};
  }
};

constexpr BarrierScope kShaders = {VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT,
                                   VK_ACCESS_SHADER_WRITE_BIT};
constexpr BarrierScope kIndirectReads = {VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT,
                                         VK_ACCESS_INDIRECT_COMMAND_READ_BIT};
constexpr BarrierScope kCopies = {VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT,
                                  VK_ACCESS_TRANSFER_WRITE_BIT};
constexpr BarrierScope kHost = {VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT};
constexpr BarrierScope kDeviceWork = kShaders | kIndirectReads | kCopies;

void AddMemoryBarrier(VkCommandBuffer commands, const BarrierScope& before,
                      const BarrierScope& after) {
  const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                   .srcAccessMask = before.writes,
                                   .dstAccessMask = after.reads | after.writes};
  vkCmdPipelineBarrier(commands, before.stages, after.stages, 0, 1, &barrier, 0, nullptr, 0,
                       nullptr);
}

absl::StatusOr<VkCommandBuffer> Fill(VkCommandBuffer commands, VkCommandBufferUsageFlags usage,
                                     const CommandPool::Body& body) {
  const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                         .flags = usage};
  RETURN_IF_ERROR(Check(vkBeginCommandBuffer(commands, &info), kRecording));
  absl::Status status = body(commands);
  status.Update(Check(vkEndCommandBuffer(commands), kRecording));
  RETURN_IF_ERROR(status);
  return commands;
}

}  // namespace

absl::StatusOr<CommandPool> CommandPool::Create(const Device& device) {
  const VkCommandPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                        .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                        .queueFamilyIndex = *device.card().queue_family};
  CommandPool pool;
  pool.device_ = device.handle();
  ASSIGN_OR_RETURN(pool.pool_,
                   device.Make(vkCreateCommandPool, vkDestroyCommandPool, info, kRecording));
  return pool;
}

absl::StatusOr<VkCommandBuffer> CommandPool::Allocate() {
  const VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandPool = pool_.get(),
                                            .commandBufferCount = 1};
  VkCommandBuffer commands = nullptr;
  RETURN_IF_ERROR(Check(vkAllocateCommandBuffers(device_, &info, &commands), kRecording));
  return commands;
}

absl::StatusOr<VkCommandBuffer> CommandPool::Record(const Body& body) {
  ASSIGN_OR_RETURN(VkCommandBuffer commands, Allocate());
  return Fill(commands, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, body);
}

absl::StatusOr<VkCommandBuffer> CommandPool::RecordOneShot(const Body& body) {
  if (reused_ == nullptr) {
    ASSIGN_OR_RETURN(reused_, Allocate());
  }
  return Fill(reused_, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT, body);
}

void AddBarrier(VkCommandBuffer commands) { AddMemoryBarrier(commands, kShaders, kShaders); }

void AddCopy(VkCommandBuffer commands, const Range& from, const Range& to) {
  const VkBufferCopy copy = {static_cast<VkDeviceSize>(from.offset),
                             static_cast<VkDeviceSize>(to.offset),
                             static_cast<VkDeviceSize>(from.bytes)};
  AddMemoryBarrier(commands, kDeviceWork, kCopies);
  vkCmdCopyBuffer(commands, from.buffer, to.buffer, 1, &copy);
  AddMemoryBarrier(commands, kCopies, kDeviceWork | kHost);
}

}  // namespace reprise::vulkan
