// Emulated memory that exposes reads before the first write, and accesses past the end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

namespace reprise::emulation {

// Fresh memory is filled with this byte, which reads as NaN in every float type.
inline constexpr int kPoison = 0xff;

// Poisoned bytes between two inaccessible guard regions, placed as close to the second guard as
// their alignment allows. Touching a guard ends the process with SIGSEGV.
class GuardedMemory {
 public:
  static constexpr size_t kAlignment = 256;  // As cudaMalloc promises.

  explicit GuardedMemory(size_t bytes);
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory();

  // Poisons the memory again and resizes it. `bytes` may not exceed the constructor's.
  void Reset(size_t bytes);

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  bool Holds(const void* start, size_t bytes) const {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(start) - reinterpret_cast<uintptr_t>(data_);
    return offset <= size_ && bytes <= size_ - offset;
  }
  // Whether anything was written between the end and the second guard.
  bool Overrun() const;

 private:
  void Place(size_t bytes);

  std::byte* first_guard_;
  std::byte* second_guard_;
  std::byte* data_;
  size_t size_;
};

// The allocations of one kind: device memory, or pinned host memory.
class Heap {
 public:
  void* Allocate(size_t bytes);
  // The allocation that has all of these bytes, or null.
  const GuardedMemory* Find(const void* start, size_t bytes) const {
    return last_found_ != nullptr && last_found_->Holds(start, bytes) ? last_found_
                                                                      : Search(start, bytes);
  }
  void Free(const GuardedMemory& memory);

  size_t used_bytes() const { return used_bytes_; }

 private:
  const GuardedMemory* Search(const void* start, size_t bytes) const;

  std::map<const void*, std::unique_ptr<GuardedMemory>> allocations_;  // By their first byte.
  mutable const GuardedMemory* last_found_ = nullptr;                  // Caches Find's last result.
  size_t used_bytes_ = 0;
};

}  // namespace reprise::emulation
