// Copies between the host and the device, through a few small staging buffers. Each call returns
// once the bytes have arrived.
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
  // One upload thread's buffers. While one thread copies to the device, the others fill theirs.
  struct Worker {
    std::vector<std::byte> stored;  // Rows in the file's layout.
    Allocation staging;
    CommandPool pool;
    Owned<VkFence> done;
  };

  explicit Transfers(Device& device) : device_(&device) {}
  absl::Status Copy(Worker& worker, const Range& from, const Range& to);

  Device* device_;
  std::vector<Worker> workers_;
};

}  // namespace reprise::vulkan
