// Copies between the host and the device, through a few small staging buffers. Each returns once
// the bytes have arrived.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/backend/vulkan/commands.h"
#include "engine/backend/vulkan/matrix.h"

namespace reprise::vulkan {

class Transfers {
 public:
  static absl::StatusOr<Transfers> Create(Device& device, int threads);

  absl::Status Write(const Range& to, std::span<const std::byte> bytes);
  absl::Status Read(const Range& from, std::span<std::byte> bytes);
  absl::Status Upload(const WeightSource& source, const Matrix& matrix);

 private:
  // What one thread fills and copies from. While it copies, the others fill.
  struct Lane {
    std::vector<std::byte> stored;
    Allocation staging;
    CommandPool pool;
    Owned<VkFence> done;
  };

  explicit Transfers(Device& device) : device_(&device) {}
  absl::Status Copy(Lane& lane, const Range& from, const Range& to);

  Device* device_;
  std::vector<Lane> lanes_;
};

}  // namespace reprise::vulkan
