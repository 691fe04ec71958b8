// The CPU back end's buffers.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "engine/graph/bindings.h"

namespace reprise::cpu {

inline constexpr int64_t kHugePageBytes = int64_t{2} << 20;

class CpuBuffer : public Buffer {
 public:
  static std::byte* At(const Binding& binding) {
    return static_cast<CpuBuffer*>(binding.buffer)->data_ + binding.offset;
  }

 protected:
  CpuBuffer(const Description& description, std::byte* data) : Buffer(description), data_(data) {}

 private:
  std::byte* data_;
};

// Memory from mmap: it starts as zeros, and is resident only where it has been touched. Large
// buffers other than KV pools ask for huge pages, which fault in and stream faster.
class MappedBuffer : public CpuBuffer {
 public:
  static absl::StatusOr<std::unique_ptr<Buffer>> Create(const Description& description);
  ~MappedBuffer() override;

 private:
  MappedBuffer(const Description& description, std::span<std::byte> mapping, std::byte* data)
      : CpuBuffer(description, data), mapping_(mapping) {}

  std::span<std::byte> mapping_;
};

}  // namespace reprise::cpu
