#include "tests/vulkan/driver.h"

#include <algorithm>
#include <mutex>
#include <string_view>
#include <utility>

#include "engine/backend/vulkan/vulkan_backend.h"
#include "gtest/gtest.h"
#include "tests/support/backends.h"

namespace reprise {
namespace vulkan {
namespace {

struct State {
  std::mutex mutex;
  Usage usage;
  std::map<VkCommandBuffer, int64_t> copy_bytes;
  std::map<VkInstance, VkDebugUtilsMessengerEXT> messengers;
  PFN_vkCmdPushDescriptorSetKHR push_descriptors = nullptr;
};

State& state() {
  static State state;
  return state;
}

// Counts a call. The lock lasts as long as the result.
std::unique_lock<std::mutex> Count(const char* function) {
  std::unique_lock lock(state().mutex);
  ++state().usage.calls[function];
  return lock;
}

VkBool32 OnMessage(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                   VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                   const VkDebugUtilsMessengerCallbackDataEXT* data, void* /*user*/) {
  if (faults().messages != nullptr) {
    faults().messages->emplace_back(data->pMessage);
  } else {
    ADD_FAILURE() << data->pMessage;
  }
  return VK_FALSE;
}

constexpr VkDebugUtilsMessengerCreateInfoEXT kMessenger = {
    .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
    .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                       VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
    .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                   VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
    .pfnUserCallback = OnMessage};

template <typename... Arguments>
void PushDescriptors(Arguments... arguments) {
  const auto lock = Count("vkCmdPushDescriptorSetKHR");
  state().push_descriptors(arguments...);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names.
#define WRAP(Result, name, ...)            \
  extern "C" decltype(name) __real_##name; \
  extern "C" Result __wrap_##name(__VA_ARGS__)

WRAP(VkResult, vkCreateInstance, const VkInstanceCreateInfo* wanted,
     const VkAllocationCallbacks* allocator, VkInstance* instance) {
  if (faults().create_instance != VK_SUCCESS) return faults().create_instance;
  const auto synchronization = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  const VkValidationFeaturesEXT features = {VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, &kMessenger,
                                            1, &synchronization};
  const char* layer = "VK_LAYER_KHRONOS_validation";
  const char* extensions[] = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                              VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
  const VkInstanceCreateInfo info = {
      wanted->sType, &features, 0, wanted->pApplicationInfo, 1, &layer, 2, extensions};
  const VkResult result = __real_vkCreateInstance(&info, allocator, instance);
  EXPECT_EQ(result, VK_SUCCESS) << "these tests need lavapipe and the validation layers";
  if (result != VK_SUCCESS) return result;
  const auto lock = Count("vkCreateInstance");
  return reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(
      vkGetInstanceProcAddr(*instance, "vkCreateDebugUtilsMessengerEXT"))(
      *instance, &kMessenger, nullptr, &state().messengers[*instance]);
}

WRAP(void, vkDestroyInstance, VkInstance instance, const VkAllocationCallbacks* allocator) {
  if (instance == nullptr) return;
  const auto lock = Count("vkDestroyInstance");
  reinterpret_cast<PFN_vkDestroyDebugUtilsMessengerEXT>(
      vkGetInstanceProcAddr(instance, "vkDestroyDebugUtilsMessengerEXT"))(
      instance, state().messengers[instance], nullptr);
  __real_vkDestroyInstance(instance, allocator);
}

extern "C" decltype(vkGetPhysicalDeviceProperties) __real_vkGetPhysicalDeviceProperties;

// Hides real cards, so that the tests do the same on every machine.
WRAP(VkResult, vkEnumeratePhysicalDevices, VkInstance instance, uint32_t* count,
     VkPhysicalDevice* cards) {
  std::vector<VkPhysicalDevice> all(*count = 64);
  __real_vkEnumeratePhysicalDevices(instance, count, all.data());
  all.resize(*count);
  const auto software = std::ranges::find_if(all, [](VkPhysicalDevice card) {
    VkPhysicalDeviceProperties properties;
    __real_vkGetPhysicalDeviceProperties(card, &properties);
    return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  });
  *count = software == all.end() ? 0 : faults().cards;
  if (cards != nullptr && *count > 0) std::fill_n(cards, *count, *software);
  return VK_SUCCESS;
}

WRAP(void, vkGetPhysicalDeviceProperties, VkPhysicalDevice card,
     VkPhysicalDeviceProperties* properties) {
  __real_vkGetPhysicalDeviceProperties(card, properties);
  if (faults().describe) faults().describe(*properties);
}

WRAP(void, vkGetPhysicalDeviceMemoryProperties, VkPhysicalDevice card,
     VkPhysicalDeviceMemoryProperties* memory) {
  __real_vkGetPhysicalDeviceMemoryProperties(card, memory);
  memory->memoryHeaps[0].size = faults().heap_bytes.value_or(memory->memoryHeaps[0].size);
}

WRAP(VkResult, vkEnumerateDeviceExtensionProperties, VkPhysicalDevice card, const char* layer,
     uint32_t* count, VkExtensionProperties* extensions) {
  const VkResult result =
      __real_vkEnumerateDeviceExtensionProperties(card, layer, count, extensions);
  for (uint32_t i = 0; extensions != nullptr && i < *count; ++i) {
    const std::string_view name = extensions[i].extensionName;
    if (name == faults().hidden_extension ||
        (faults().heap_bytes && name == VK_EXT_MEMORY_BUDGET_EXTENSION_NAME)) {
      extensions[i] = {};
    }
  }
  return result;
}

WRAP(PFN_vkVoidFunction, vkGetDeviceProcAddr, VkDevice device, const char* name) {
  const auto lock = Count("vkGetDeviceProcAddr");
  EXPECT_STREQ(name, "vkCmdPushDescriptorSetKHR");
  state().push_descriptors =
      reinterpret_cast<PFN_vkCmdPushDescriptorSetKHR>(__real_vkGetDeviceProcAddr(device, name));
  const PFN_vkCmdPushDescriptorSetKHR counted = PushDescriptors;
  return reinterpret_cast<PFN_vkVoidFunction>(counted);
}

WRAP(void, vkUpdateDescriptorSets, VkDevice device, uint32_t write_count,
     const VkWriteDescriptorSet* writes, uint32_t copy_count, const VkCopyDescriptorSet* copies) {
  Count("vkUpdateDescriptorSets");
  __real_vkUpdateDescriptorSets(device, write_count, writes, copy_count, copies);
}

WRAP(VkResult, vkAllocateMemory, VkDevice device, const VkMemoryAllocateInfo* info,
     const VkAllocationCallbacks* allocator, VkDeviceMemory* memory) {
  Count("vkAllocateMemory");
  if (faults().allocate_memory != VK_SUCCESS) return faults().allocate_memory;
  return __real_vkAllocateMemory(device, info, allocator, memory);
}

WRAP(VkResult, vkCreatePipelineCache, VkDevice device, const VkPipelineCacheCreateInfo* info,
     const VkAllocationCallbacks* allocator, VkPipelineCache* cache) {
  const auto lock = Count("vkCreatePipelineCache");
  state().usage.initial_cache_bytes = info->initialDataSize;
  return __real_vkCreatePipelineCache(device, info, allocator, cache);
}

WRAP(VkResult, vkBeginCommandBuffer, VkCommandBuffer commands,
     const VkCommandBufferBeginInfo* info) {
  const auto lock = Count("vkBeginCommandBuffer");
  state().copy_bytes[commands] = 0;
  return __real_vkBeginCommandBuffer(commands, info);
}

WRAP(void, vkCmdCopyBuffer, VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count,
     const VkBufferCopy* copies) {
  const auto lock = Count("vkCmdCopyBuffer");
  for (uint32_t i = 0; i < count; ++i) state().copy_bytes[commands] += copies[i].size;
  __real_vkCmdCopyBuffer(commands, from, to, count, copies);
}

WRAP(void, vkCmdDispatch, VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  Count(y > 1 ? "vkCmdDispatch, wrapped" : "vkCmdDispatch");
  __real_vkCmdDispatch(commands, x, y, z);
}

WRAP(void, vkCmdPipelineBarrier, VkCommandBuffer commands, VkPipelineStageFlags before,
     VkPipelineStageFlags after, VkDependencyFlags flags, uint32_t count,
     const VkMemoryBarrier* barriers, uint32_t buffer_count, const VkBufferMemoryBarrier* buffers,
     uint32_t image_count, const VkImageMemoryBarrier* images) {
  const auto lock = Count("vkCmdPipelineBarrier");
  if (before == after && state().usage.dispatch_barriers++ == faults().dropped_barrier) return;
  __real_vkCmdPipelineBarrier(commands, before, after, flags, count, barriers, buffer_count,
                              buffers, image_count, images);
}

WRAP(VkResult, vkQueueSubmit, VkQueue queue, uint32_t count, const VkSubmitInfo* submits,
     VkFence fence) {
  const auto lock = Count("vkQueueSubmit");
  if (faults().submit != VK_SUCCESS) return faults().submit;
  for (uint32_t s = 0; s < count; ++s) {
    for (uint32_t i = 0; i < submits[s].commandBufferCount; ++i) {
      state().usage.submitted_copy_bytes += state().copy_bytes[submits[s].pCommandBuffers[i]];
    }
  }
  return __real_vkQueueSubmit(queue, count, submits, fence);
}

WRAP(VkResult, vkWaitForFences, VkDevice device, uint32_t count, const VkFence* fences,
     VkBool32 all, uint64_t timeout) {
  Count("vkWaitForFences");
  const VkResult result = __real_vkWaitForFences(device, count, fences, all, timeout);
  return faults().wait != VK_SUCCESS ? faults().wait : result;
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

Faults& faults() {
  static Faults faults;
  return faults;
}

Usage TakeUsage() {
  const std::lock_guard lock(state().mutex);
  return std::exchange(state().usage, {});
}

}  // namespace vulkan

std::vector<BackendUnderTest> BackendsUnderTest() {
  return {{"vulkan", [](const BackendOptions& options) {
             return CreateVulkanBackend(options, /*allow_software=*/true);
           }}};
}

}  // namespace reprise
