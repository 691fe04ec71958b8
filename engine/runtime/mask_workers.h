// The threads that make token masks, so that the loop thread does no grammar work.
//
// Nothing tells beforehand what a mask will cost, and the slowest takes ten thousand times as long
// as most. So there are two lanes, each with its own threads. Every job starts in the quick lane,
// which gives it up after kQuickMaskSteps, and it then starts again in the slow lane. However many
// slow masks there are, none keeps a thread from the quick ones for long. An ordinary grammar
// has a slow mask now and then, which the FairQueue lets pass those of costly grammars.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "engine/base/mutex.h"
#include "engine/observer.h"
#include "engine/runtime/fair_queue.h"
#include "engine/scheduler/scheduler.h"

namespace reprise {

// Any thread may call any method.
class MaskWorkers {
 public:
  // Called on a worker's thread, once for each job that is not cancelled first.
  using Sink = std::function<void(SequenceId, Masks)>;

  // The lanes get a few threads each, and more if `host_threads` is large. `observer` must outlive
  // the workers.
  MaskWorkers(int host_threads, Observer& observer, Sink sink);
  // Waits for the jobs that are running, and drops the others.
  ~MaskWorkers();

  void Add(std::vector<SequenceMaskJob> jobs) ABSL_LOCKS_EXCLUDED(mutex_);
  // Drops the sequence's job, if it has one. A job that is running goes on, but only in its lane.
  void Cancel(SequenceId id) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  enum Lane { kQuick, kSlow, kLanes };

  void Work(int worker, Lane lane);
  // Waits for the lane's next job. Returns none when the workers are stopping.
  std::optional<SequenceMaskJob> Take(int worker, Lane lane) ABSL_LOCKS_EXCLUDED(mutex_);
  void MoveToSlowLane(int worker, SequenceMaskJob job) ABSL_LOCKS_EXCLUDED(mutex_);
  void ChargeSlowJob(int worker, Clock::duration time) ABSL_LOCKS_EXCLUDED(mutex_);

  Observer& observer_;
  const Sink sink_;
  Mutex mutex_;
  CondVar job_or_stop_[kLanes];
  std::deque<SequenceMaskJob> quick_jobs_ ABSL_GUARDED_BY(mutex_);
  FairQueue<SequenceMaskJob> slow_jobs_ ABSL_GUARDED_BY(mutex_);
  // For each worker, the sequence of the last job that it took, unless that has been cancelled.
  std::vector<std::optional<SequenceId>> taken_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace reprise
