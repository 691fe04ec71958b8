#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "engine/graph/bindings.h"

namespace reprise::cpu {

// Memory straight from the kernel: it starts as zeros, and is resident only where it was touched.
// All but a KV pool asks for huge pages, which fault in and stream faster.
class MappedBuffer : public Buffer {
 public:
  static absl::StatusOr<std::unique_ptr<Buffer>> Create(const Description& description);
  ~MappedBuffer() override;

  static std::byte* At(const Binding& binding) {
    return static_cast<MappedBuffer*>(binding.buffer)->data_ + binding.offset;
  }

 private:
  MappedBuffer(const Description& description, std::span<std::byte> mapping, std::byte* data)
      : Buffer(description), mapping_(mapping), data_(data) {}

  std::span<std::byte> mapping_;
  std::byte* data_;  // Within mapping_.
};

}  // namespace reprise::cpu
