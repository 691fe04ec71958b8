#include "server/rpc/intake.h"

#include <algorithm>
#include <utility>

#include "engine/errors.h"

namespace reprise {

absl::Status Intake::Post(size_t request_bytes, std::function<void()> job) {
  Lane& lane = *std::ranges::lower_bound(lanes_, request_bytes, {}, &Lane::longest_request);
  constexpr size_t kCallBytes = 16 << 10;  // About what gRPC keeps for any call.
  const size_t cost = request_bytes + kCallBytes;
  if (lane.bytes.fetch_add(cost) + cost > lane.capacity) {
    lane.bytes -= cost;
    return QueueFull("too many requests of this size are waiting to be tokenised",
                     std::chrono::seconds(1));
  }
  lane.pool.Post([&lane, cost, job = std::move(job)] {
    job();
    lane.bytes -= cost;
  });
  return absl::OkStatus();
}

}  // namespace reprise
