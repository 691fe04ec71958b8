// Counts the host memory that accepted requests hold, and refuses those that would pass a bound.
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

// The last quarter of the limit is kept for small requests, so that large ones cannot shut them
// out. One thread uses it at a time.
class RequestMemory {
 public:
  explicit RequestMemory(int64_t limit) : limit_(limit) {}

  // QUEUE_FULL if there is no room, and nothing is then counted. A request always fits alone.
  absl::Status Add(const Footprint& footprint);
  void Remove(const Footprint& footprint);

  int64_t bytes() const { return bytes_; }

 private:
  const int64_t limit_;
  int64_t bytes_ = 0;
  absl::flat_hash_map<const void*, int> holders_;  // Of each shared part.
};

}  // namespace reprise
