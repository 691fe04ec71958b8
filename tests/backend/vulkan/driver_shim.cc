#include "tests/backend/vulkan/driver_shim.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "engine/backend/vulkan/vulkan_backend.h"
#include "gtest/gtest.h"
#include "tests/backend/vulkan/emulation/emulated_matrices.h"
#include "tests/support/backends.h"

namespace reprise {
namespace vulkan {
namespace {

// What a command buffer holds.
struct Recorded {
  int64_t copy_bytes = 0;
  SeenDispatch next;
  std::vector<SeenDispatch> dispatches;
};

struct State {
  std::mutex mutex;
  Usage usage;
  std::map<VkCommandBuffer, Recorded> recorded;
  std::map<VkShaderModule, Shader> shaders;
  std::map<VkPipeline, Variant> variants;
  std::map<VkInstance, VkDebugUtilsMessengerEXT> messengers;
  PFN_vkCmdPushDescriptorSetKHR push_descriptors = nullptr;
};

State& state() {
  static State state;
  return state;
}

// Counts a call, and returns a lock on state().
std::unique_lock<std::mutex> Count(const char* function) {
  std::unique_lock lock(state().mutex);
  ++state().usage.calls[function];
  return lock;
}

VkBool32 OnMessage(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                   VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                   const VkDebugUtilsMessengerCallbackDataEXT* data, void* /*user*/) {
  if (faults().messages != nullptr) {
    faults().messages->push_back(Cat(data->pMessageIdName, " ", data->pMessage));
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

// REPRISE_TEST_VULKAN_PATH makes every test take one way of multiplying:
// - "plain": no optional feature at all, not even subgroups.
// - "packed": a packed dot product, and no cooperative matrices.
// - "matrices": both, with cooperative matrices wherever they are a candidate.
// With the last two, a matmul of one row prepares its own input. Without the variable, the driver
// is taken as it is, and so are the baseline kernels.
std::string_view ForcedPath() {
  const char* path = std::getenv("REPRISE_TEST_VULKAN_PATH");
  return path != nullptr ? path : "";
}

bool IsHidden(std::string_view extension) {
  if (extension == faults().hidden_extension) return true;
  if (extension == VK_EXT_MEMORY_BUDGET_EXTENSION_NAME) return faults().heap_bytes.has_value();
  if (extension == VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME) return ForcedPath() == "plain";
  return extension == VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME && ForcedPath() == "packed";
}

bool PosesWithPackedDot() { return ForcedPath() == "packed" || ForcedPath() == "matrices"; }

size_t KernelOfForcedPath(const KernelJob& /*job*/, std::span<const MatmulKernel> kernels) {
  const auto rank = [](const MatmulKernel& kernel) {
    return std::pair(kernel.prepares_input, kernel.kind == MatmulKernel::Kind::kMatrices);
  };
  return std::ranges::max_element(kernels, {}, rank) - kernels.begin();
}

absl::StatusOr<std::unique_ptr<Backend>> OpenOnForcedPath(const BackendOptions& options) {
  VulkanOverrides overrides;
  if (PosesWithPackedDot()) overrides.tuning = {.choose = KernelOfForcedPath};
  ASSIGN_OR_RETURN(auto backend, CreateVulkanBackend(options, /*allow_software=*/true, overrides));
  // A driver that lacks the path must not pass in its name.
  EXPECT_TRUE(options.eager ||
              absl::StrContains(backend->info().numerics, std::string(ForcedPath())));
  if (const char* bits = std::getenv("LP_NATIVE_VECTOR_WIDTH")) {
    ASSIGN_OR_RETURN(const auto device, Device::Open("", /*allow_software=*/true));
    EXPECT_EQ(device->card().features.lanes, ForcedPath() == "plain" ? 1 : std::stoi(bits) / 32);
  }
  return backend;
}

void NoteDispatch(VkCommandBuffer commands, std::optional<int64_t> workgroups) {
  Recorded& recorded = state().recorded[commands];
  recorded.next.workgroups = workgroups;
  recorded.dispatches.push_back(recorded.next);
}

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

WRAP(PFN_vkVoidFunction, vkGetInstanceProcAddr, VkInstance instance, const char* name) {
  if (EmulatesMatrices() &&
      name == std::string_view("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")) {
    return reinterpret_cast<PFN_vkVoidFunction>(ListEmulatedMatrices);
  }
  return __real_vkGetInstanceProcAddr(instance, name);
}

WRAP(VkResult, vkCreateInstance, const VkInstanceCreateInfo* wanted,
     const VkAllocationCallbacks* allocator, VkInstance* instance) {
  if (faults().create_instance != VK_SUCCESS) return faults().create_instance;
  // Older layers look for hazards between command buffers only when they are asked to.
  setenv("VK_LAYER_ENABLES", "VALIDATION_CHECK_ENABLE_SYNCHRONIZATION_VALIDATION_QUEUE_SUBMIT", 1);
  // By default, newer layers ignore what shaders access, and repeat a message only ten times.
  setenv("VK_LAYER_ENABLE_MESSAGE_LIMIT", "false", 1);
  setenv("VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "1", 1);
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

WRAP(void, vkGetPhysicalDeviceProperties2, VkPhysicalDevice card,
     VkPhysicalDeviceProperties2* chain) {
  const VkStructureType wanted = static_cast<VkBaseOutStructure*>(chain->pNext)->sType;
  if (wanted == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD) {
    auto& cores = *static_cast<VkPhysicalDeviceShaderCorePropertiesAMD*>(chain->pNext);
    cores.shaderEngineCount = 1;
    cores.shaderArraysPerEngineCount = 2;
    cores.computeUnitsPerShaderArray = faults().amd_compute_units / 2;
  } else if (wanted == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT) {
    static_cast<VkPhysicalDevicePCIBusInfoPropertiesEXT*>(chain->pNext)->pciBus = 0xc5;
  } else {
    __real_vkGetPhysicalDeviceProperties2(card, chain);
  }
  // lavapipe has the instruction, and does not call it accelerated.
  if (wanted == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES) {
    static_cast<VkPhysicalDeviceShaderIntegerDotProductProperties*>(chain->pNext)
        ->integerDotProduct4x8BitPackedSignedAccelerated = PosesWithPackedDot();
  }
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
    if (IsHidden(extensions[i].extensionName)) extensions[i] = {};
  }
  if (faults().amd_compute_units == 0) return result;
  for (const VkExtensionProperties& added :
       {VkExtensionProperties{VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME},
        VkExtensionProperties{VK_EXT_PCI_BUS_INFO_EXTENSION_NAME}}) {
    if (extensions != nullptr) extensions[*count] = added;
    ++*count;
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

WRAP(VkResult, vkCreateShaderModule, VkDevice device, const VkShaderModuleCreateInfo* info,
     const VkAllocationCallbacks* allocator, VkShaderModule* module) {
  const auto lock = Count("vkCreateShaderModule");
  int shader = 0;
  while (CodeOf(static_cast<Shader>(shader)).data() != info->pCode) ++shader;
  VkShaderModuleCreateInfo changed = *info;
  const std::vector<uint32_t> emulated = EmulatedCodeOf(static_cast<Shader>(shader));
  if (!emulated.empty()) {
    changed.pCode = emulated.data();
    changed.codeSize = emulated.size() * sizeof(uint32_t);
  }
  const VkResult result = __real_vkCreateShaderModule(device, &changed, allocator, module);
  state().shaders[*module] = static_cast<Shader>(shader);
  return result;
}

WRAP(VkResult, vkCreateComputePipelines, VkDevice device, VkPipelineCache cache, uint32_t count,
     const VkComputePipelineCreateInfo* info, const VkAllocationCallbacks* allocator,
     VkPipeline* pipeline) {
  const auto lock = Count("vkCreateComputePipelines");
  Variant variant = {state().shaders.at(info->stage.module)};
  VkSpecializationInfo constants = *info->stage.pSpecializationInfo;
  std::vector<uint32_t> values(constants.mapEntryCount);
  std::memcpy(values.data(), constants.pData, constants.dataSize);
  std::copy_n(values.begin(), variant.constants.size(), variant.constants.begin());
  if (faults().refuses && faults().refuses(variant)) return VK_ERROR_UNKNOWN;
  if (Variant wrong = variant; faults().miscompile) {
    faults().miscompile(wrong);
    std::ranges::copy(wrong.constants, values.begin());
  }
  constants.pData = values.data();
  VkComputePipelineCreateInfo changed = *info;
  changed.stage.pSpecializationInfo = &constants;
  const VkResult result =
      __real_vkCreateComputePipelines(device, cache, count, &changed, allocator, pipeline);
  state().variants[*pipeline] = variant;
  return result;
}

WRAP(VkResult, vkBeginCommandBuffer, VkCommandBuffer commands,
     const VkCommandBufferBeginInfo* info) {
  const auto lock = Count("vkBeginCommandBuffer");
  state().recorded[commands] = {};
  return __real_vkBeginCommandBuffer(commands, info);
}

WRAP(void, vkCmdCopyBuffer, VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count,
     const VkBufferCopy* copies) {
  const auto lock = Count("vkCmdCopyBuffer");
  for (uint32_t i = 0; i < count; ++i) state().recorded[commands].copy_bytes += copies[i].size;
  __real_vkCmdCopyBuffer(commands, from, to, count, copies);
}

WRAP(void, vkCmdBindPipeline, VkCommandBuffer commands, VkPipelineBindPoint point,
     VkPipeline pipeline) {
  const auto lock = Count("vkCmdBindPipeline");
  state().recorded[commands].next.variant = state().variants.at(pipeline);
  __real_vkCmdBindPipeline(commands, point, pipeline);
}

WRAP(void, vkCmdPushConstants, VkCommandBuffer commands, VkPipelineLayout layout,
     VkShaderStageFlags stages, uint32_t offset, uint32_t size, const void* values) {
  const auto lock = Count("vkCmdPushConstants");
  state().recorded[commands].next.constants = *static_cast<const PushConstants*>(values);
  __real_vkCmdPushConstants(commands, layout, stages, offset, size, values);
}

WRAP(void, vkCmdDispatchIndirect, VkCommandBuffer commands, VkBuffer grid, VkDeviceSize offset) {
  const auto lock = Count("vkCmdDispatchIndirect");
  NoteDispatch(commands, std::nullopt);
  __real_vkCmdDispatchIndirect(commands, grid, offset);
}

WRAP(void, vkCmdDispatch, VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  const auto lock = Count(y > 1 ? "vkCmdDispatch, wrapped" : "vkCmdDispatch");
  NoteDispatch(commands, int64_t{x} * y * z);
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
  std::vector<SeenDispatch>& dispatches = state().usage.submissions.emplace_back();
  for (uint32_t s = 0; s < count; ++s) {
    for (uint32_t i = 0; i < submits[s].commandBufferCount; ++i) {
      const Recorded& recorded = state().recorded[submits[s].pCommandBuffers[i]];
      state().usage.submitted_copy_bytes += recorded.copy_bytes;
      dispatches.insert(dispatches.end(), recorded.dispatches.begin(), recorded.dispatches.end());
    }
  }
  return __real_vkQueueSubmit(queue, faults().skips_work ? 0 : count, submits, fence);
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

std::vector<BackendUnderTest> BackendsUnderTest() { return {{"vulkan", vulkan::OpenOnForcedPath}}; }

}  // namespace reprise
