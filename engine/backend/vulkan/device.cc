#include "engine/backend/vulkan/device.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "engine/backend/vulkan/apu_memory.h"
#include "engine/base/available_memory.h"
#include "kernels/arithmetic.h"

namespace reprise::vulkan {

absl::Status Check(VkResult result, std::string_view doing) {
  switch (result) {
    case VK_SUCCESS:
      return absl::OkStatus();
    case VK_ERROR_DEVICE_LOST:
      return absl::InternalError(
          Cat("the Vulkan device was lost while ", doing,
              ": its driver reset it, or it was removed. The kernel's log (dmesg) says which"));
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      return absl::ResourceExhaustedError(
          Cat("the Vulkan device ran out of memory while ", doing,
              "; close other programs that use it, or lower --kv-cache-tokens"));
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      return absl::ResourceExhaustedError(Cat("the host ran out of memory while ", doing));
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      return absl::UnavailableError(
          "found no Vulkan driver; install the card's, such as Debian's mesa-vulkan-drivers");
    default:
      return absl::InternalError(Cat("the Vulkan driver failed with VkResult ",
                                     static_cast<int>(result), " while ", doing));
  }
}

absl::StatusOr<std::unique_ptr<Device>> Device::Open(std::string_view wanted, bool allow_software,
                                                     bool use_matrices) {
  std::unique_ptr<Device> device(new Device());
  const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                         .pApplicationName = "reprise",
                                         .apiVersion = VK_API_VERSION_1_1};
  const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                     .pApplicationInfo = &application};
  VkInstance instance = nullptr;
  RETURN_IF_ERROR(Check(vkCreateInstance(&info, nullptr, &instance), "starting"));
  device->instance_ = instance;
  ASSIGN_OR_RETURN(device->card_, ChooseCard(instance, wanted, allow_software));
  if (!use_matrices) {
    device->card_.features.f16_fragments.reset();
    device->card_.features.integer_fragments.reset();
  }
  RETURN_IF_ERROR(device->CreateLogicalDevice());
  return device;
}

absl::Status Device::CreateLogicalDevice() {
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = *card_.queue_family,
                                         .queueCount = 1,
                                         .pQueuePriorities = &priority};
  const FeatureRequest features(card_.features);
  std::vector<const char*> extensions = features.extensions();
  extensions.push_back(VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME);
  if (card_.has_memory_budget) extensions.push_back(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  const VkDeviceCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = features.chain(),
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
      .ppEnabledExtensionNames = extensions.data()};
  VkDevice device = nullptr;
  RETURN_IF_ERROR(
      Check(vkCreateDevice(card_.handle, &info, nullptr, &device), Cat("opening ", card_.name())));
  device_ = device;
  push_descriptors_ = reinterpret_cast<PFN_vkCmdPushDescriptorSetKHR>(
      vkGetDeviceProcAddr(device_, "vkCmdPushDescriptorSetKHR"));
  const MutexLock lock(queue_mutex_);
  vkGetDeviceQueue(device_, queue.queueFamilyIndex, 0, &queue_);
  return absl::OkStatus();
}

Device::~Device() {
  vkDestroyDevice(device_, nullptr);
  vkDestroyInstance(instance_, nullptr);
}

absl::StatusOr<Owned<VkFence>> Device::MakeFence() const {
  return Make(vkCreateFence, vkDestroyFence, {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
              "making a fence");
}

absl::Status Device::Submit(std::span<const VkCommandBuffer> commands, VkFence done) {
  const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                             .commandBufferCount = static_cast<uint32_t>(commands.size()),
                             .pCommandBuffers = commands.data()};
  const MutexLock lock(queue_mutex_);
  return Check(vkQueueSubmit(queue_, 1, &info, done), "submitting work");
}

absl::Status Device::Wait(VkFence done, std::string_view doing) const {
  RETURN_IF_ERROR(Check(
      vkWaitForFences(device_, 1, &done, VK_TRUE, std::numeric_limits<uint64_t>::max()), doing));
  return Check(vkResetFences(device_, 1, &done), doing);
}

int64_t Device::FreeHeapBytes() const {
  if (!card_.has_memory_budget) return card_.heap_bytes() - allocated_bytes_;
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 chain = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                             &budget};
  vkGetPhysicalDeviceMemoryProperties2(card_.handle, &chain);
  return static_cast<int64_t>(budget.heapBudget[card_.heap] - budget.heapUsage[card_.heap]);
}

absl::StatusOr<int64_t> Device::FreeBytes(const std::filesystem::path& root) const {
  if (!card_.shares_host_memory()) return FreeHeapBytes();
  // The driver's figures ignore the host's other programs and cgroup limits.
  ASSIGN_OR_RETURN(const int64_t available, AvailableMemory(root));
  if (const std::optional<ApuMemory> apu = FreeApuMemory(card_, root)) {
    return apu->reserved + std::min(apu->borrowable, available);
  }
  return std::min(FreeHeapBytes(), available);
}

VkDispatchIndirectCommand Device::GridFor(int64_t workgroups) const {
  if (workgroups == 0) return {0, 1, 1};
  const int64_t lines = CeilDiv(workgroups, card_.limits().maxComputeWorkGroupCount[0]);
  return {static_cast<uint32_t>(CeilDiv(workgroups, lines)), static_cast<uint32_t>(lines), 1};
}

}  // namespace reprise::vulkan
