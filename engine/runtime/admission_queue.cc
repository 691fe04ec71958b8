#include "engine/runtime/admission_queue.h"

#include <iterator>

#include "engine/base/status.h"
#include "engine/errors.h"

namespace reprise {
namespace {

absl::Status QueueTooLong(int max_queue, Clock::duration longest_wait) {
  return QueueFull(Cat("the request cannot start now, and the queue is at its limit of ", max_queue,
                       " (--max-queue); try again later"),
                   longest_wait);
}

}  // namespace

absl::Status Backlog::CheckRoom() const {
  if (size - vacancies < max_queue) return absl::OkStatus();
  return QueueTooLong(max_queue,
                      oldest_arrival ? Clock::now() - *oldest_arrival : Clock::duration());
}

std::optional<AdmissionQueue::Refusal> AdmissionQueue::PopOverLimit(Clock::time_point now) {
  if (by_arrival_.empty()) return std::nullopt;
  const auto pop = [this](auto entry) { return by_arrival_.extract(entry).value().second; };
  const Clock::duration longest_wait = now - by_arrival_.begin()->first;
  if (longest_wait >= max_queue_time_) {
    return Refusal{pop(by_arrival_.begin()), WaitedTooLong("start", max_queue_time_)};
  }
  if (std::ssize(by_arrival_) > max_queue_) {
    return Refusal{pop(std::prev(by_arrival_.end())), QueueTooLong(max_queue_, longest_wait)};
  }
  return std::nullopt;
}

void AdmissionQueue::SetTakingTurns(RequestId id, Clock::time_point arrival, bool takes_turns) {
  if (takes_turns) {
    taking_turns_.emplace(arrival, id);
  } else {
    taking_turns_.erase({arrival, id});
  }
}

absl::Status AdmissionQueue::CheckRoomForSeveralAnswers(Clock::time_point now) const {
  if (taking_turns_.empty()) return absl::OkStatus();
  const Clock::duration longest_wait = now - taking_turns_.begin()->first;
  if (longest_wait >= max_queue_time_)
    return WaitedTooLong("start all its answers", max_queue_time_);
  return std::ssize(taking_turns_) < max_queue_ ? absl::OkStatus()
                                                : QueueTooLong(max_queue_, longest_wait);
}

Backlog AdmissionQueue::Snapshot(int vacancies) const {
  Backlog backlog = {.size = static_cast<int>(by_arrival_.size()),
                     .vacancies = vacancies,
                     .max_queue = max_queue_};
  if (!by_arrival_.empty()) backlog.oldest_arrival = by_arrival_.begin()->first;
  return backlog;
}

}  // namespace reprise
