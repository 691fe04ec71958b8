// Buffers on the device, and in host memory that the device can copy from and to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "engine/backend/vulkan/device.h"
#include "engine/graph/bindings.h"

namespace reprise::vulkan {

// Part of a buffer.
struct Range {
  VkBuffer buffer = nullptr;
  int64_t offset = 0;
  int64_t bytes = 0;

  Range Part(int64_t first, int64_t count) const { return {buffer, offset + first, count}; }
  bool Overlaps(const Range& other) const {
    return buffer == other.buffer && offset < other.offset + other.bytes &&
           other.offset < offset + bytes;
  }
};

// A buffer with memory of its own.
class Allocation {
 public:
  enum class Location { kDevice, kHost };

  Allocation() = default;
  static absl::StatusOr<Allocation> Create(Device& device, Location location, int64_t bytes);

  Range range() const { return {buffer_.get(), 0, bytes_}; }
  // Null unless Location::kHost. Coherent, so it needs no flush.
  std::byte* mapped() const { return mapped_; }

 private:
  // A deleter that takes the allocation out of the Device's count of used bytes.
  struct Refund {
    int64_t bytes;
    void operator()(Device* device) const { device->NoteAllocated(-bytes); }
  };

  std::unique_ptr<Device, Refund> charge_;
  Owned<VkDeviceMemory> memory_;
  Owned<VkBuffer> buffer_;
  int64_t bytes_ = 0;
  std::byte* mapped_ = nullptr;
};

// A plain buffer or a KV pool.
class DeviceBuffer final : public Buffer {
 public:
  static absl::StatusOr<std::unique_ptr<Buffer>> Create(Device& device,
                                                        const Description& description);

  // `bytes` bytes from where `binding` points.
  static Range RangeOf(const Binding& binding, int64_t bytes);

 private:
  DeviceBuffer(const Description& description, Allocation allocation)
      : Buffer(description), allocation_(std::move(allocation)) {}

  Allocation allocation_;
};

}  // namespace reprise::vulkan
