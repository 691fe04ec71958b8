// A weight matrix on the device. Its bytes are those that are stored, in the order that
// kernels/vulkan/interface.h describes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/backend/vulkan/memory.h"
#include "kernels/vulkan/interface.h"

namespace reprise::vulkan {

class Matrix final : public Buffer {
 public:
  // Consecutive rows that a shader can be given as one buffer.
  struct Slab {
    int64_t first_row;
    int64_t rows;
    Allocation allocation;
  };

  // Matrices of one shape are cut at the same rows, whatever their encodings.
  static absl::StatusOr<std::unique_ptr<Matrix>> Create(Device& device, Shape shape,
                                                        Encoding encoding);
  static const Matrix& Of(const Binding& binding) {
    return *static_cast<const Matrix*>(binding.buffer);
  }

  std::span<const Slab> slabs() const { return slabs_; }
  RowLayout layout() const;
  // What `rows` rows take, in whole panels.
  int64_t BytesOf(int64_t rows) const;

  // Writes BytesOf(rows) bytes of panels, from rows as they are stored.
  void Arrange(const std::byte* stored, int64_t rows, std::byte* panels) const;

 private:
  using Buffer::Buffer;

  std::vector<Slab> slabs_;
};

}  // namespace reprise::vulkan
