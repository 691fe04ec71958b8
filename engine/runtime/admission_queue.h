// The limits on accepted requests that have not started yet: how many may wait (--max-queue), and
// for how long (--max-queue-time). The scheduler, not this queue, decides which one starts next.
//
// The limits are applied twice. A caller's thread refuses a new request if the last Backlog shows a
// full queue, but cannot know whether the request will find KV pages. So after each plan the loop
// thread applies the limits again, to the requests that really have to wait.
#pragma once

#include <optional>
#include <set>
#include <utility>

#include "absl/status/status.h"
#include "engine/request.h"

namespace reprise {

// A snapshot of the queue, for other threads.
struct Backlog {
  int size = 0;       // Requests that have not started.
  int vacancies = 0;  // How many requests can start without waiting.
  int max_queue = 0;
  std::optional<Clock::time_point> oldest_arrival;

  // QUEUE_FULL if one more request would exceed the limit.
  absl::Status CheckRoom() const;
};

// Used by the loop thread only.
class AdmissionQueue {
 public:
  struct Refusal {
    RequestId id;
    absl::Status error;  // QUEUE_FULL.
  };

  AdmissionQueue(int max_queue, Clock::duration max_queue_time)
      : max_queue_(max_queue), max_queue_time_(max_queue_time) {}

  void Add(RequestId id, Clock::time_point arrival) { by_arrival_.emplace(arrival, id); }
  // Returns whether the request was in the queue.
  bool Remove(RequestId id, Clock::time_point arrival) {
    return by_arrival_.erase({arrival, id}) > 0;
  }

  // Removes one request that breaks a limit, if there is one: the oldest if it has waited too long,
  // or else the newest if the queue is too long.
  std::optional<Refusal> PopOverLimit(Clock::time_point now);

  // Says whether a request that has started has answers that wait for their turn. Such a request is
  // never refused, but new requests for several answers are held to the limits in its place.
  void SetTakingTurns(RequestId id, Clock::time_point arrival, bool takes_turns);
  // QUEUE_FULL if too many requests take turns, or one has done so for too long. Without this,
  // each new one would start after a single round, however much work was already waiting.
  absl::Status CheckRoomForSeveralAnswers(Clock::time_point now) const;

  bool empty() const { return by_arrival_.empty(); }
  Backlog Snapshot(int vacancies) const;

 private:
  const int max_queue_;
  const Clock::duration max_queue_time_;
  std::set<std::pair<Clock::time_point, RequestId>> by_arrival_;
  std::set<std::pair<Clock::time_point, RequestId>> taking_turns_;
};

}  // namespace reprise
