#include "tests/backend/cuda/emulation/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "engine/base/check.h"
#include "kernels/arithmetic.h"

namespace reprise::emulation {
namespace {

constexpr int64_t kGuardBytes = 64 << 10;  // A multiple of any page size.
constexpr int64_t kPoisonFileBytes = 4 << 20;

// Private mappings of this file cost nothing until they are touched, and most memory never is.
int PoisonFile() {
  static const int file = [] {
    const int created = memfd_create("poison", MFD_CLOEXEC);
    const std::vector<uint8_t> poison(kPoisonFileBytes, kPoison);
    REPRISE_CHECK(write(created, poison.data(), poison.size()) == kPoisonFileBytes);
    return created;
  }();
  return file;
}

}  // namespace

GuardedMemory::GuardedMemory(size_t bytes) {
  const int64_t room = RoundUp(bytes, kGuardBytes);
  void* mapping =
      mmap(nullptr, room + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REPRISE_CHECK(mapping != MAP_FAILED);
  first_guard_ = static_cast<std::byte*>(mapping);
  second_guard_ = first_guard_ + kGuardBytes + room;
  for (std::byte* at = first_guard_ + kGuardBytes; at < second_guard_; at += kPoisonFileBytes) {
    REPRISE_CHECK(mmap(at, std::min(kPoisonFileBytes, second_guard_ - at), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_FIXED, PoisonFile(), 0) == at);
  }
  Place(bytes);
}

GuardedMemory::~GuardedMemory() {
  munmap(first_guard_, second_guard_ + kGuardBytes - first_guard_);
}

void GuardedMemory::Place(size_t bytes) {
  data_ = second_guard_ - RoundUp(bytes, kAlignment);
  size_ = bytes;
}

void GuardedMemory::Reset(size_t bytes) {
  Place(bytes);
  std::memset(data_, kPoison, second_guard_ - data_);
}

bool GuardedMemory::Overrun() const {
  return std::any_of(data_ + size_, second_guard_,
                     [](std::byte value) { return value != std::byte{kPoison}; });
}

void* Heap::Allocate(size_t bytes) {
  auto memory = std::make_unique<GuardedMemory>(bytes);
  void* start = memory->data();
  allocations_[start] = std::move(memory);
  used_bytes_ += bytes;
  return start;
}

const GuardedMemory* Heap::Search(const void* start, size_t bytes) const {
  const auto after = allocations_.upper_bound(start);
  if (after == allocations_.begin()) return nullptr;
  const GuardedMemory& memory = *std::prev(after)->second;
  return memory.Holds(start, bytes) ? last_found_ = &memory : nullptr;
}

void Heap::Free(const GuardedMemory& memory) {
  used_bytes_ -= memory.size();
  last_found_ = nullptr;
  allocations_.erase(memory.data());
}

}  // namespace reprise::emulation
