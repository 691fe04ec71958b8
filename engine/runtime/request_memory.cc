#include "engine/runtime/request_memory.h"

#include <chrono>

#include "engine/base/status.h"
#include "engine/errors.h"

namespace reprise {

absl::Status RequestMemory::Add(const Footprint& footprint) {
  const int64_t before = bytes_;
  bytes_ += footprint.own_bytes;
  for (const auto& [owner, bytes] : footprint.shared) {
    if (++holders_[owner.get()] == 1) bytes_ += bytes;
  }
  const int64_t added = bytes_ - before;
  const bool is_small = added <= limit_ / 1024;
  if (before == 0 || bytes_ <= (is_small ? limit_ : limit_ - limit_ / 4)) return absl::OkStatus();
  Remove(footprint);
  return QueueFull(
      Cat("the request's prompt and grammar take ", added, " bytes, and other requests hold ",
          before, " of the ", limit_, " allowed (--request-memory); try again later"),
      std::chrono::seconds(1));
}

void RequestMemory::Remove(const Footprint& footprint) {
  bytes_ -= footprint.own_bytes;
  for (const auto& [owner, bytes] : footprint.shared) {
    if (--holders_[owner.get()] > 0) continue;
    holders_.erase(owner.get());
    bytes_ -= bytes;
  }
}

}  // namespace reprise
