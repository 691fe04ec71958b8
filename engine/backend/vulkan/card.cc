#include "engine/backend/vulkan/card.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/backend/gpu/device_choice.h"
#include "engine/backend/vulkan/queries.h"
#include "engine/base/status.h"
#include "kernels/vulkan/interface.h"

namespace reprise::vulkan {
namespace {

uint32_t LargestLocalHeap(const VkPhysicalDeviceMemoryProperties& memory) {
  const auto* heap = std::ranges::max_element(
      memory.memoryHeaps, memory.memoryHeaps + memory.memoryHeapCount, {},
      [](const VkMemoryHeap& h) { return h.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT ? h.size : 0; });
  return heap - memory.memoryHeaps;
}

// Prefers a compute-only queue family, because a long step there does not stall the desktop.
std::optional<uint32_t> ComputeFamily(VkPhysicalDevice handle) {
  const auto families =
      ListOf<VkQueueFamilyProperties>({}, vkGetPhysicalDeviceQueueFamilyProperties, handle);
  std::optional<uint32_t> found;
  for (uint32_t i = 0; i < families.size(); ++i) {
    if ((families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) continue;
    if ((families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0) return i;
    found = found.value_or(i);
  }
  return found;
}

int64_t MaxAllocationBytes(VkPhysicalDevice handle) {
  const auto limits = PropertiesOf<VkPhysicalDeviceMaintenance3Properties>(
      handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES);
  return std::min<uint64_t>(limits.maxMemoryAllocationSize, std::numeric_limits<int64_t>::max());
}

int ComputeUnits(VkPhysicalDevice handle) {
  const auto cores = PropertiesOf<VkPhysicalDeviceShaderCorePropertiesAMD>(
      handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD);
  return cores.shaderEngineCount * cores.shaderArraysPerEngineCount *
         cores.computeUnitsPerShaderArray;
}

std::string PciAddress(VkPhysicalDevice handle) {
  const auto bus = PropertiesOf<VkPhysicalDevicePCIBusInfoPropertiesEXT>(
      handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT);
  return absl::StrFormat("%04x:%02x:%02x.%x", bus.pciDomain, bus.pciBus, bus.pciDevice,
                         bus.pciFunction);
}

bool HasShuffles(VkPhysicalDevice handle) {
  const auto subgroups = PropertiesOf<VkPhysicalDeviceSubgroupProperties>(
      handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
  return (subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0;
}

Card Describe(VkInstance instance, VkPhysicalDevice handle) {
  Card card = {.handle = handle, .queue_family = ComputeFamily(handle)};
  vkGetPhysicalDeviceProperties(handle, &card.properties);
  vkGetPhysicalDeviceMemoryProperties(handle, &card.memory);
  card.heap = LargestLocalHeap(card.memory);
  const auto extensions =
      ListOf<VkExtensionProperties>({}, vkEnumerateDeviceExtensionProperties, handle, nullptr);
  const auto has = [&](std::string_view name) { return Has(extensions, name); };
  card.has_push_descriptors = has(VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME);
  card.has_memory_budget = has(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  if (card.properties.apiVersion < VK_API_VERSION_1_1) return card;
  card.max_allocation_bytes = MaxAllocationBytes(handle);
  card.has_shuffles = HasShuffles(handle);
  card.features = FeaturesOf(instance, handle, card.properties, extensions);
  if (has(VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME)) card.compute_units = ComputeUnits(handle);
  if (has(VK_EXT_PCI_BUS_INFO_EXTENSION_NAME)) card.pci_address = PciAddress(handle);
  return card;
}

std::vector<std::string> MissingFeatures(const Card& card) {
  const VkPhysicalDeviceLimits& limits = card.limits();
  std::vector<std::string> missing;
  const auto need = [&](bool has, std::string what) {
    if (!has) missing.push_back(std::move(what));
  };
  if (card.properties.apiVersion < VK_API_VERSION_1_1) return {"Vulkan 1.1"};
  need(card.has_shuffles, "subgroup shuffles");
  need(card.queue_family.has_value(), "a compute queue");
  need(card.has_push_descriptors, VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME);
  need(std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) >=
           kThreads,
       Cat("workgroups of ", kThreads, " threads"));
  need(limits.maxComputeSharedMemorySize >= kSharedBytes,
       Cat(kSharedBytes >> 10, " KiB of shared memory"));
  need(limits.maxPerStageDescriptorStorageBuffers >= kBindings,
       Cat(kBindings, " storage buffers in a shader"));
  return missing;
}

// The key by which the default card is chosen. Higher is better.
auto PreferenceOf(const Card& card) {
  return std::tuple(!card.is_software(), MissingFeatures(card).empty(),
                    card.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
                    card.heap_bytes());
}

}  // namespace

// Some drivers compute a buffer's offsets as signed 32-bit numbers.
int64_t Card::max_range_bytes() const {
  return std::min<int64_t>(
      {limits().maxStorageBufferRange, max_allocation_bytes, std::numeric_limits<int32_t>::max()});
}

absl::StatusOr<Card> ChooseCard(VkInstance instance, std::string_view wanted, bool allow_software) {
  std::vector<Card> cards;
  std::vector<std::string> names;
  for (VkPhysicalDevice handle :
       ListOf<VkPhysicalDevice>({}, vkEnumeratePhysicalDevices, instance)) {
    names.push_back(cards.emplace_back(Describe(instance, handle)).name());
  }
  if (cards.empty()) return absl::UnavailableError("found no card with a Vulkan driver");
  int64_t index = std::ranges::max_element(cards, {}, PreferenceOf) - cards.begin();
  if (!wanted.empty()) {
    ASSIGN_OR_RETURN(index, ChooseDevice(names, wanted));
  }
  const Card& card = cards[index];
  if (card.is_software() && !allow_software) {
    return absl::UnavailableError(
        Cat(card.name(), " is a software driver, which only --backend vulkan accepts"));
  }
  if (const std::vector<std::string> missing = MissingFeatures(card); !missing.empty()) {
    return absl::UnavailableError(Cat(card.name(), " lacks ", absl::StrJoin(missing, " and "),
                                      "; update its driver, or choose another --device"));
  }
  return card;
}

}  // namespace reprise::vulkan
