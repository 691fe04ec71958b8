// A shim between the back end and the Vulkan loader. It turns on the validation layers with
// synchronisation validation, and any message from them fails the running test. It also counts
// calls, and lets a test make the driver misbehave or pose as another card.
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
  // Overrides the heap's size, and hides VK_EXT_memory_budget.
  std::optional<VkDeviceSize> heap_bytes;
  std::string hidden_extension;
  // If not 0, the card poses as AMD's, with this many compute units, at kAmdPciAddress.
  uint32_t amd_compute_units = 0;
  // Submissions end at once and do nothing, so a large model takes no time and touches no memory.
  bool skips_work = false;
  // What these calls return, in place of success.
  VkResult create_instance = VK_SUCCESS;
  VkResult allocate_memory = VK_SUCCESS;
  VkResult submit = VK_SUCCESS;
  VkResult wait = VK_SUCCESS;
  std::function<bool(const Variant&)> refuses;  // Whether a pipeline fails to compile.
  // May change the specialisation constants of each pipeline, as a faulty compiler might.
  std::function<void(Variant&)> miscompile;
  // The index of a barrier between dispatches that is left out.
  std::optional<int> dropped_barrier;
  // If set, validation messages are collected here and do not fail the test.
  std::vector<std::string>* messages = nullptr;
};

// A dispatch, as the driver received it.
struct SeenDispatch {
  Variant variant;
  PushConstants constants;
  std::optional<int64_t> workgroups;  // Empty for an indirect dispatch.
};

// What has been asked of the driver.
struct Usage {
  std::map<std::string, int> calls;  // By function name, for those that the shim wraps.
  int dispatch_barriers = 0;
  int64_t submitted_copy_bytes = 0;
  std::vector<std::vector<SeenDispatch>> submissions;  // One for each call of vkQueueSubmit.
  size_t initial_cache_bytes = 0;  // Initial data of the last pipeline cache created.
};

Faults& faults();
// The usage since the last call of TakeUsage.
Usage TakeUsage();

}  // namespace reprise::vulkan
