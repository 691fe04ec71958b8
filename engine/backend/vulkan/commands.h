// Command buffers, and the copies and barriers that go in them.
#pragma once

#include <functional>

#include "engine/backend/vulkan/memory.h"

namespace reprise::vulkan {

// Owns the command buffers that it records. One thread at a time uses it.
class CommandPool {
 public:
  using Body = std::function<absl::Status(VkCommandBuffer)>;

  CommandPool() = default;
  static absl::StatusOr<CommandPool> Create(const Device& device);

  // Records a reusable command buffer, which may be submitted again even while it runs.
  absl::StatusOr<VkCommandBuffer> Record(const Body& body);
  // Records a command buffer for one submission. It reuses the previous call's buffer, which must
  // have finished running.
  absl::StatusOr<VkCommandBuffer> RecordOneShot(const Body& body);

 private:
  absl::StatusOr<VkCommandBuffer> Allocate();

  VkDevice device_ = nullptr;
  Owned<VkCommandPool> pool_;
  VkCommandBuffer reused_ = nullptr;
};

// Makes the dispatches that follow wait for those before, and see what they wrote.
void AddBarrier(VkCommandBuffer commands);

// Copies from.bytes bytes after all earlier work, and before all later work and the host's reads.
void AddCopy(VkCommandBuffer commands, const Range& from, const Range& to);

}  // namespace reprise::vulkan
