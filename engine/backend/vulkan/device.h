// An open Vulkan device with its one queue, and RAII owners for the objects created on it.
#pragma once

#include <vulkan/vulkan.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>

#include "absl/status/statusor.h"
#include "engine/backend/vulkan/card.h"
#include "engine/base/mutex.h"
#include "engine/base/status.h"

namespace reprise::vulkan {

// Turns a VkResult into a status. `doing` completes "failed while ...", as in "running a step".
absl::Status Check(VkResult result, std::string_view doing);

template <typename Handle>
struct Destroyer {
  VkDevice device = nullptr;
  void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*) = nullptr;

  void operator()(Handle handle) const { destroy(device, handle, nullptr); }
};

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle>>;

// A Device must outlive every object created on it. Thread-safe.
class Device {
 public:
  // Without `use_matrices`, the card is described and opened as if it had no cooperative matrices.
  static absl::StatusOr<std::unique_ptr<Device>> Open(std::string_view wanted, bool allow_software,
                                                      bool use_matrices = true);
  ~Device();

  VkDevice handle() const { return device_; }
  const Card& card() const { return card_; }
  PFN_vkCmdPushDescriptorSetKHR push_descriptors() const { return push_descriptors_; }

  // Creates an owned object: device.Make(vkCreateFence, vkDestroyFence, {...}, "making a fence").
  template <typename Info, typename Handle>
  absl::StatusOr<Owned<Handle>> Make(
      VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
      void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*),
      const std::type_identity_t<Info>& info, std::string_view doing) const {
    Handle handle = nullptr;
    RETURN_IF_ERROR(Check(create(device_, &info, nullptr, &handle), doing));
    return Owned<Handle>(handle, {device_, destroy});
  }

  absl::StatusOr<Owned<VkFence>> MakeFence() const;
  // Runs `commands` in order, after all that was submitted before.
  absl::Status Submit(std::span<const VkCommandBuffer> commands, VkFence done);
  // Waits for the fence, and resets it.
  absl::Status Wait(VkFence done, std::string_view doing) const;

  // Tracks use of the card's heap, for drivers without VK_EXT_memory_budget.
  void NoteAllocated(int64_t bytes) { allocated_bytes_ += bytes; }
  // How much device-local memory this process can still take. `root` holds proc/ and sys/.
  absl::StatusOr<int64_t> FreeBytes(const std::filesystem::path& root = "/") const;

  // A grid of at least `workgroups`. It wraps into several lines along y if x would exceed the
  // card's limit.
  VkDispatchIndirectCommand GridFor(int64_t workgroups) const;

 private:
  Device() = default;
  absl::Status CreateLogicalDevice();
  int64_t FreeHeapBytes() const;

  VkInstance instance_ = nullptr;
  Card card_;
  VkDevice device_ = nullptr;
  PFN_vkCmdPushDescriptorSetKHR push_descriptors_ = nullptr;
  Mutex queue_mutex_;
  VkQueue queue_ ABSL_GUARDED_BY(queue_mutex_) = nullptr;
  std::atomic<int64_t> allocated_bytes_ = 0;
};

}  // namespace reprise::vulkan
