// Stands between the back end and the Vulkan loader. It turns on the validation layers and
// synchronisation validation, whose every message fails the running test. It also counts calls, and
// lets a test make the driver misbehave.
#pragma once

#include <vulkan/vulkan.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/backend/vulkan/pipelines.h"

namespace reprise::vulkan {

inline constexpr char kAmdPciAddress[] = "0000:c5:00.0";

// A test sets these while the back end is idle, and resets them at its end.
struct Faults {
  // The card is listed this many times, and `describe` may change each description in turn.
  int cards = 1;
  std::function<void(VkPhysicalDeviceProperties&)> describe;
  std::optional<VkDeviceSize> heap_bytes;  // And then it has no budget to tell.
  std::string hidden_extension;
  // If not 0, the card is AMD's, of this size, at the PCI address kAmdPciAddress.
  uint32_t amd_compute_units = 0;
  // Submissions end at once and do nothing, so a large model takes no time and touches no memory.
  bool skips_work = false;
  VkResult create_instance = VK_SUCCESS;
  VkResult allocate_memory = VK_SUCCESS;
  VkResult submit = VK_SUCCESS;
  VkResult wait = VK_SUCCESS;
  // Of the barriers between dispatches, counted from 0.
  std::optional<int> dropped_barrier;
  // Takes the validation messages, which then fail nothing.
  std::vector<std::string>* messages = nullptr;
};

// A dispatch, as the driver was told of it.
struct SeenDispatch {
  Variant variant;
  PushConstants constants;
  std::optional<int64_t> workgroups;  // Nothing if a buffer has the grid.
};

// What has been asked of the driver.
struct Usage {
  std::map<std::string, int> calls;  // By function, for those that driver.cc stands in for.
  int dispatch_barriers = 0;
  int64_t submitted_copy_bytes = 0;
  std::vector<std::vector<SeenDispatch>> submissions;  // One for each call of vkQueueSubmit.
  size_t initial_cache_bytes = 0;                      // Of the last pipeline cache.
};

Faults& faults();
// Since the last call.
Usage TakeUsage();

}  // namespace reprise::vulkan
