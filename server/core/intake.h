// The intake: the threads that decompress, parse and tokenise requests and compile their grammars,
// all of which would stall a transport's own threads. Each kind of work has a lane, which is a
// queue with its own threads, so that quick work never waits behind slow work. A lane limits the
// bytes that it holds, and how long a request waits in it.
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
enum class Lane {
  kCompressed,  // Decompresses requests.
  kShort,       // kShort, kMedium and kLong parse and tokenise; see LaneForSize.
  kMedium,
  kLong,
  kBriefCompile,  // Compiles grammars with CompileEffort::kBrief.
  kFullCompile,   // Compiles the grammars that need more effort.
};
inline constexpr size_t kLanes = 6;

// The lane's label in the metrics, such as "brief_compile".
const char* LaneName(Lane lane);
// The lane in which a request of this size is parsed and tokenised.
Lane LaneForSize(size_t request_bytes);

// A lane's gauges, which the metrics read.
struct LaneLoad {
  std::atomic<int> waiting = 0;  // Requests for which no thread is free.
  std::atomic<int> running = 0;
  std::atomic<int64_t> bytes = 0;
};
using LaneLoads = std::array<LaneLoad, kLanes>;

// What the intake needs of a client's call, whatever its transport. Any thread may call any method.
class PendingCall {
 public:
  virtual ~PendingCall() = default;

  virtual Clock::time_point arrival() const = 0;
  // OK while the client still waits for the answer. Otherwise, the error to end the call with.
  virtual absl::Status CheckWanted() const = 0;
  // Ends the call with `why`, after any results that are already queued. Does nothing if the call
  // already has a final status.
  virtual void Fail(const absl::Status& why) = 0;
};

// Any thread may call any method.
class Intake {
 public:
  // An error ends the call.
  using Work = std::function<absl::Status()>;

  // Keeps `loads` up to date. `loads` must outlive the intake.
  Intake(Clock::duration max_queue_time, LaneLoads& loads);
  ~Intake();

  // Finishes the work that is left and still wanted, and ends the threads. Later posts get
  // NOT_READY. Only one thread may call it.
  void Stop();

  // Queues `work`, which holds `bytes` of memory until it has run. Fails with QUEUE_FULL, and never
  // runs `work`, if the lane has no room for those bytes.
  absl::Status Post(Lane lane, std::shared_ptr<PendingCall> call, size_t bytes, Work work);

  // Ends each waiting call whose client has gone, or that arrived `max_queue_time` ago or more.
  void EndOverdue(Clock::time_point now);

 private:
  class LaneQueue;

  const Clock::duration max_wait_;
  std::vector<std::unique_ptr<LaneQueue>> lanes_;
};

}  // namespace reprise
