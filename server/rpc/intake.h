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
  // Each lane holds this much. A request counts as its size, plus what gRPC keeps for any call.
  static constexpr size_t kLaneBytes = 64 << 20;
  static constexpr size_t kCallBytes = 16 << 10;

  // QUEUE_FULL if the lane has no room, and `job` then never runs.
  absl::Status Post(size_t request_bytes, std::function<void()> job);

 private:
  struct Lane {
    size_t longest_request;
    int threads;
    std::atomic<size_t> bytes = 0;
    WorkerPool pool{threads};
  };

  std::array<Lane, 3> lanes_ = {
      {{32 << 10, 2}, {1 << 20, 2}, {std::numeric_limits<size_t>::max(), 1}}};
};

}  // namespace reprise
