// Memory that shows when it is read before it is written, or used past its end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

namespace reprise::emulation {

// A run of these bytes is NaN in every float type.
inline constexpr int kPoison = 0xff;

// Poisoned bytes between two pages that nothing may touch, and as close to the second as their
// alignment lets them be. Going further than that ends the process with SIGSEGV.
class FencedMemory {
 public:
  static constexpr size_t kAlignment = 256;  // As cudaMalloc promises.

  explicit FencedMemory(size_t bytes);
  FencedMemory(const FencedMemory&) = delete;
  FencedMemory& operator=(const FencedMemory&) = delete;
  ~FencedMemory();

  // Starts afresh, with no more bytes than at first.
  void Renew(size_t bytes);

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  bool Holds(const void* start, size_t bytes) const {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(start) - reinterpret_cast<uintptr_t>(data_);
    return offset <= size_ && bytes <= size_ - offset;
  }
  // Whether anything was written between the end and the fence.
  bool Overrun() const;

 private:
  void Place(size_t bytes);

  std::byte* first_fence_;
  std::byte* second_fence_;
  std::byte* data_;
  size_t size_;
};

// The allocations of one kind: device memory, or pinned host memory.
class Heap {
 public:
  void* Allocate(size_t bytes);
  // The allocation that has all of these bytes, or null.
  const FencedMemory* Find(const void* start, size_t bytes) const {
    return latest_ != nullptr && latest_->Holds(start, bytes) ? latest_ : Search(start, bytes);
  }
  void Free(const FencedMemory& memory);

  size_t used_bytes() const { return used_bytes_; }

 private:
  const FencedMemory* Search(const void* start, size_t bytes) const;

  std::map<const void*, std::unique_ptr<FencedMemory>> allocations_;  // By their first byte.
  mutable const FencedMemory* latest_ = nullptr;                      // That was found.
  size_t used_bytes_ = 0;
};

}  // namespace reprise::emulation
