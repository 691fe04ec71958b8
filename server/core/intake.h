// The threads that inflate, parse and tokenise requests and compile their grammars, any of which
// would stall a transport's own threads. Each kind of work has a lane, so that quick work never
// waits behind slow work. A lane bounds the bytes in it, and how long a request waits there.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "engine/request.h"

namespace reprise {

// A request only ever moves on to a later lane.
enum class Lane { kCompressed, kShort, kMedium, kLong, kBriefCompile, kFullCompile };
inline constexpr size_t kLanes = 6;

// As a metric's label has it: "brief_compile", for example.
const char* LaneName(Lane lane);
// Where a request of that size is parsed and tokenised.
Lane LaneForSize(size_t request_bytes);

struct LaneLoad {
  std::atomic<int> waiting = 0;  // Requests for which no thread is free.
  std::atomic<int> running = 0;
  std::atomic<int64_t> bytes = 0;
};
using LaneLoads = std::array<LaneLoad, kLanes>;

// A client's call, whatever its transport. Any thread may call any method.
class PendingCall {
 public:
  virtual ~PendingCall() = default;

  virtual Clock::time_point arrival() const = 0;
  // OK while a client waits for the answer.
  virtual absl::Status Wanted() const = 0;
  // Ends the call with `why`, after the results that it has so far, unless it has an end already.
  virtual void Fail(const absl::Status& why) = 0;
};

// Any thread may call any method.
class Intake {
 public:
  // An error ends the call.
  using Work = std::function<absl::Status()>;

  // Keeps `loads`, which must outlive it, up to date.
  Intake(Clock::duration max_queue_time, LaneLoads& loads);
  // Finishes the work that is left and still wanted.
  ~Intake();

  // QUEUE_FULL if the lane has no room for the `bytes` that `work` holds. It then never runs.
  absl::Status Post(Lane lane, std::shared_ptr<PendingCall> call, size_t bytes, Work work);

  // Ends the waiting calls that nobody wants any more, and those that arrived too long ago.
  void EndOverdue(Clock::time_point now);

 private:
  class LaneQueue;

  const Clock::duration max_wait_;
  std::vector<std::unique_ptr<LaneQueue>> lanes_;
};

}  // namespace reprise
