// The state that other threads share with the loop thread. New requests, commands and masks go in,
// and statistics and the backlog come out. One lock covers it all, so that a request is admitted
// and counted in one move. The lock is never held during a step or a call of a sink.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/mutex.h"
#include "engine/observer.h"
#include "engine/request.h"
#include "engine/runtime/admission_queue.h"
#include "engine/runtime/answer.h"
#include "engine/runtime/request_memory.h"
#include "engine/scheduler/scheduler.h"

namespace reprise {

// What the loop keeps for an accepted request, apart from the Sequences that the scheduler owns.
struct ActiveRequest {
  std::vector<Answer> answers;
  EventSink sink;
  Clock::time_point arrival;
  Clock::time_point deadline;
  Footprint footprint;
  bool reports_start = false;
  // The sequence of answer i has the id `id + i`. Mailbox::Add sets it.
  RequestId id = 0;
  int started_answers = 0;
  int ended_answers = 0;
  bool is_suspended = false;

  // A suspended request waits for its client, and not for a turn.
  bool takes_turns() const {
    return started_answers > 0 && started_answers < std::ssize(answers) && !is_suspended;
  }
};

// A call of Engine::Cancel, Suspend or Resume.
struct Command {
  enum class Kind { kCancel, kSuspend, kResume };

  Kind kind;
  RequestId id;
};

class Mailbox {
 public:
  struct Arrival {
    std::vector<Sequence> sequences;
    std::shared_ptr<ActiveRequest> request;
  };
  struct MadeMasks {
    SequenceId id;
    Masks masks;
  };
  struct Mail {
    std::vector<Arrival> arrivals;
    std::vector<Command> commands;  // In the order of the calls.
    std::vector<MadeMasks> masks;
    absl::Status close_reason;  // If it is an error, no more mail will come.
  };

  Mailbox(const Backlog& backlog, int64_t max_request_bytes)
      : backlog_(backlog), memory_(max_request_bytes) {}

  // For any thread.

  // Fails if the mailbox is closed or the queue is full.
  absl::Status CheckAdmission() const ABSL_LOCKS_EXCLUDED(mutex_);
  // Fails as CheckAdmission does, and also if the request's memory does not fit.
  absl::StatusOr<RequestId> Add(std::vector<Sequence> sequences, ActiveRequest request)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Both do nothing once the mailbox is closed.
  void Post(Command command) ABSL_LOCKS_EXCLUDED(mutex_);
  void PostMasks(SequenceId id, Masks masks) ABSL_LOCKS_EXCLUDED(mutex_);
  // Refuses all later requests with NOT_READY, unless the mailbox is closed already.
  void Close() ABSL_LOCKS_EXCLUDED(mutex_);
  // The error that was given to CloseWithFault, or OK.
  absl::Status fault() const ABSL_LOCKS_EXCLUDED(mutex_);
  // As last published, with the requests that have arrived since.
  EngineStats stats() const ABSL_LOCKS_EXCLUDED(mutex_);

  // For the loop thread.

  // Returns when there is mail, when the mailbox is closed, or at `deadline`.
  void WaitForMail(Clock::time_point deadline) ABSL_LOCKS_EXCLUDED(mutex_);
  Mail TakeMail() ABSL_LOCKS_EXCLUDED(mutex_);
  // Makes the loop's state visible to other threads, and stops counting the memory of `ended`.
  void Publish(const EngineStats& stats, const Backlog& backlog,
               std::span<const Footprint* const> ended) ABSL_LOCKS_EXCLUDED(mutex_);
  // Refuses all later requests with `fault`, an ENGINE_FAULT, even if Close came first.
  void CloseWithFault(absl::Status fault) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  absl::Status CheckAdmissionLocked() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable Mutex mutex_;
  CondVar mail_or_close_;
  std::vector<Arrival> arrivals_ ABSL_GUARDED_BY(mutex_);
  std::vector<Command> commands_ ABSL_GUARDED_BY(mutex_);
  std::vector<MadeMasks> masks_ ABSL_GUARDED_BY(mutex_);
  absl::Status close_reason_ ABSL_GUARDED_BY(mutex_);  // OK while the mailbox is open.
  RequestId next_id_ ABSL_GUARDED_BY(mutex_) = 1;
  // Both include arrivals_, which the loop thread has not seen yet.
  EngineStats stats_ ABSL_GUARDED_BY(mutex_);
  Backlog backlog_ ABSL_GUARDED_BY(mutex_);
  RequestMemory memory_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
