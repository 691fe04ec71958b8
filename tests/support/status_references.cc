// Shows ThreadSanitizer the reference count of absl::Status. Debian's Abseil is not instrumented,
// so the thread that frees an error would seem to race with every thread that had a copy of it. The
// linker sends each release of a reference here, where a lock gives the order that the count has.

#include <array>
#include <cstdint>
#include <mutex>

void ReleaseStatus(uintptr_t status) asm("__real_" REPRISE_STATUS_RELEASE);
[[gnu::visibility("default")]] void ReleaseStatusInOrder(uintptr_t status) asm(
    "__wrap_" REPRISE_STATUS_RELEASE);

void ReleaseStatusInOrder(uintptr_t status) {
  // With many locks, unrelated errors seldom order their threads, which could hide a real race.
  static std::array<std::mutex, 1021> locks;
  const std::lock_guard lock(locks[status % locks.size()]);
  ReleaseStatus(status);
}
