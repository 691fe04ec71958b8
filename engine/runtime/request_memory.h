// Counts the host memory that accepted requests hold, and refuses a request that would exceed the
// limit (--request-memory).
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"

namespace reprise {

// The memory of one request.
struct Footprint {
  // A part that several requests may hold at once, such as a grammar. It is counted once.
  struct Shared {
    std::shared_ptr<const void> owner;
    int64_t bytes = 0;
  };

  int64_t own_bytes = 0;
  std::vector<Shared> shared;
};

// The last quarter of the limit is reserved for small requests, so that large ones cannot shut them
// out. Not thread-safe.
class RequestMemory {
 public:
  explicit RequestMemory(int64_t limit) : limit_(limit) {}

  // If there is no room, returns QUEUE_FULL and counts nothing. A request that is alone always
  // fits.
  absl::Status Add(const Footprint& footprint);
  void Remove(const Footprint& footprint);

  int64_t bytes() const { return bytes_; }

 private:
  const int64_t limit_;
  int64_t bytes_ = 0;
  absl::flat_hash_map<const void*, int> holders_;  // How many requests hold each shared part.
};

}  // namespace reprise
