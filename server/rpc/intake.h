#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <functional>
#include <limits>

#include "absl/status/status.h"
#include "server/rpc/worker_pool.h"

namespace reprise {

// The threads that parse, render and tokenise requests, which would stall gRPC's own. Requests go
// into lanes by size, so that a short prompt never waits behind a long one.
class Intake {
 public:
  // QUEUE_FULL if the lane has no room, and `job` then never runs.
  absl::Status Post(size_t request_bytes, std::function<void()> job);

 private:
  struct Lane {
    size_t longest_request;
    size_t capacity;  // In bytes.
    int threads;
    std::atomic<size_t> bytes = 0;
    WorkerPool pool{threads};
  };

  std::array<Lane, 3> lanes_ = {{{32 << 10, 64 << 20, 2},
                                 {1 << 20, 256 << 20, 2},
                                 {std::numeric_limits<size_t>::max(), 64 << 20, 1}}};
};

}  // namespace reprise
