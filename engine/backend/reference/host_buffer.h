// The reference back end's memory.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "engine/graph/bindings.h"

namespace reprise::reference {

// A matrix holds its rows in their stored encoding. A KV pool is FP32, laid out as
// [page][position in page][key, value][head][head size].
class HostBuffer : public Buffer {
 public:
  HostBuffer(const Description& description, std::unique_ptr<std::byte[]> bytes)
      : Buffer(description), bytes_(std::move(bytes)) {}

  static std::byte* At(const Binding& binding) {
    return static_cast<HostBuffer*>(binding.buffer)->bytes_.get() + binding.offset;
  }

 private:
  std::unique_ptr<std::byte[]> bytes_;
};

}  // namespace reprise::reference
