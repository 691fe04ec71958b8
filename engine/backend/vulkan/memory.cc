#include "engine/backend/vulkan/memory.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/arithmetic.h"

namespace reprise::vulkan {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

// Returns the first memory type that fits, because drivers list their plainest and fastest types
// first.
std::optional<uint32_t> FindType(const Card& card, uint32_t allowed, VkMemoryPropertyFlags flags) {
  for (uint32_t i = 0; i < card.memory.memoryTypeCount; ++i) {
    const VkMemoryType& type = card.memory.memoryTypes[i];
    const bool in_right_heap =
        flags != VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT || type.heapIndex == card.heap;
    if ((allowed >> i & 1) != 0 && (type.propertyFlags & flags) == flags && in_right_heap) return i;
  }
  return std::nullopt;
}

std::optional<uint32_t> TypeFor(const Card& card, Allocation::Location location, uint32_t allowed) {
  if (location == Allocation::Location::kDevice) {
    return FindType(card, allowed, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  }
  // The host reads staging memory and writes it out of order, which is slow where it is uncached.
  constexpr auto kMapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const auto cached = FindType(card, allowed, kMapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
  return cached ? cached : FindType(card, allowed, kMapped);
}

}  // namespace

absl::StatusOr<Allocation> Allocation::Create(Device& device, Location location, int64_t bytes) {
  const Card& card = device.card();
  const std::string doing = Cat("allocating ", CeilDiv(bytes, kMebibyte), " MiB");
  if (bytes > card.max_allocation_bytes) {
    return absl::ResourceExhaustedError(
        Cat(doing, ": ", card.name(), " allows ", card.max_allocation_bytes / kMebibyte,
            " MiB at once; lower --max-batch-tokens or --max-sequences"));
  }
  Allocation allocation;
  allocation.bytes_ = bytes;
  VkBufferCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = std::max<VkDeviceSize>(bytes, 1),
      .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  if (location == Location::kDevice) {
    info.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT;
  }
  ASSIGN_OR_RETURN(allocation.buffer_, device.Make(vkCreateBuffer, vkDestroyBuffer, info, doing));

  VkMemoryRequirements needs;
  vkGetBufferMemoryRequirements(device.handle(), allocation.buffer_.get(), &needs);
  const std::optional<uint32_t> type = TypeFor(card, location, needs.memoryTypeBits);
  if (!type) return absl::UnavailableError(Cat(doing, ": ", card.name(), " has no such memory"));
  ASSIGN_OR_RETURN(
      allocation.memory_,
      device.Make(vkAllocateMemory, vkFreeMemory,
                  {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size, *type}, doing));
  if (card.memory.memoryTypes[*type].heapIndex == card.heap) {
    device.NoteAllocated(bytes);
    allocation.charge_ = {&device, Refund{bytes}};
  }
  VkDeviceMemory memory = allocation.memory_.get();
  RETURN_IF_ERROR(
      Check(vkBindBufferMemory(device.handle(), allocation.buffer_.get(), memory, 0), doing));
  if (location == Location::kHost) {
    void* mapped = nullptr;
    RETURN_IF_ERROR(
        Check(vkMapMemory(device.handle(), memory, 0, VK_WHOLE_SIZE, 0, &mapped), doing));
    allocation.mapped_ = static_cast<std::byte*>(mapped);
  }
  return allocation;
}

absl::StatusOr<std::unique_ptr<Buffer>> DeviceBuffer::Create(Device& device,
                                                             const Description& description) {
  ASSIGN_OR_RETURN(Allocation allocation,
                   Allocation::Create(device, Allocation::Location::kDevice, description.bytes));
  return std::unique_ptr<Buffer>(new DeviceBuffer(description, std::move(allocation)));
}

Range DeviceBuffer::RangeOf(const Binding& binding, int64_t bytes) {
  return static_cast<DeviceBuffer*>(binding.buffer)
      ->allocation_.range()
      .Part(binding.offset, bytes);
}

}  // namespace reprise::vulkan
