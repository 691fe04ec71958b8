// An open card with its one queue, and the ownership of what is made on it.
#pragma once

#include <vulkan/vulkan.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <type_traits>

#include "absl/status/statusor.h"
#include "engine/backend/vulkan/card.h"
#include "engine/base/status.h"

namespace reprise::vulkan {

// `doing` is such as "running a step".
absl::Status Check(VkResult result, std::string_view doing);

template <typename Handle>
struct Destroyer {
  VkDevice device = nullptr;
  void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*) = nullptr;

  void operator()(Handle handle) const { destroy(device, handle, nullptr); }
};

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle>>;

// It outlives all that is made on it. Several threads may use it at once.
class Device {
 public:
  static absl::StatusOr<std::unique_ptr<Device>> Open(std::string_view wanted, bool allow_software);
  ~Device();

  VkDevice handle() const { return device_; }
  const Card& card() const { return card_; }
  PFN_vkCmdPushDescriptorSetKHR push_descriptors() const { return push_descriptors_; }

  // device.Make(vkCreateFence, vkDestroyFence, {...}, "making a fence")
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
  // Also resets the fence.
  absl::Status Wait(VkFence done, std::string_view doing) const;

  // Counts what is taken from the card's heap, for drivers that do not say.
  void NoteAllocated(int64_t bytes) { allocated_bytes_ += bytes; }
  // How much device-local memory this process can still take. `root` holds proc/ and sys/.
  absl::StatusOr<int64_t> FreeBytes(const std::filesystem::path& root = "/") const;

  // A grid of at least `workgroups`, within the card's limits.
  VkDispatchIndirectCommand GridFor(int64_t workgroups) const;

 private:
  Device() = default;
  absl::Status Connect();
  int64_t FreeHeapBytes() const;

  VkInstance instance_ = nullptr;
  Card card_;
  VkDevice device_ = nullptr;
  PFN_vkCmdPushDescriptorSetKHR push_descriptors_ = nullptr;
  std::mutex queue_mutex_;
  VkQueue queue_ = nullptr;
  std::atomic<int64_t> allocated_bytes_ = 0;
};

}  // namespace reprise::vulkan
