// Finds the cards that Vulkan drivers offer, and chooses one.
#pragma once

#include <vulkan/vulkan.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/backend/vulkan/features.h"

namespace reprise::vulkan {

// What the shaders need beyond Vulkan's guaranteed minimums: storage buffers in a shader, and
// shared memory in a workgroup.
inline constexpr uint32_t kBindings = 9;
inline constexpr uint32_t kSharedBytes = 32 << 10;

struct Card {
  VkPhysicalDevice handle = nullptr;
  VkPhysicalDeviceProperties properties = {};
  VkPhysicalDeviceMemoryProperties memory = {};
  uint32_t heap = 0;  // The index of the largest device-local heap.
  std::optional<uint32_t> queue_family;
  int64_t max_allocation_bytes = 0;
  int compute_units = 0;    // 0 if unknown. Only AMD's drivers report it.
  std::string pci_address;  // As sysfs names it. Empty if the driver does not say.
  bool has_push_descriptors = false;
  bool has_memory_budget = false;
  bool has_shuffles = false;  // Between the threads of a subgroup.
  Features features;

  std::string name() const { return properties.deviceName; }
  const VkPhysicalDeviceLimits& limits() const { return properties.limits; }
  int64_t heap_bytes() const { return static_cast<int64_t>(memory.memoryHeaps[heap].size); }
  bool is_software() const { return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU; }
  bool is_integrated() const {
    return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  }
  bool shares_host_memory() const { return is_software() || is_integrated(); }
  // The largest buffer range that can be bound to a shader.
  int64_t max_range_bytes() const;
};

// The card that `wanted` names, or else the best one that has all that the shaders need.
absl::StatusOr<Card> ChooseCard(VkInstance instance, std::string_view wanted, bool allow_software);

}  // namespace reprise::vulkan
