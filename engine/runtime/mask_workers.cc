#include "engine/runtime/mask_workers.h"

#include <algorithm>
#include <utility>

namespace reprise {

MaskWorkers::MaskWorkers(int host_threads, Observer& observer, Sink sink)
    : observer_(observer), sink_(std::move(sink)) {
  // Only slow masks keep a thread busy, and on the CPU they take cores from the model.
  const int quick_threads = std::clamp(host_threads / 4, 2, 8);
  const int threads = quick_threads + quick_threads / 2;
  taken_.resize(threads);
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back(&MaskWorkers::Work, this, i, i < quick_threads ? kQuick : kSlow);
  }
}

MaskWorkers::~MaskWorkers() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  for (CondVar& lane : job_or_stop_) lane.NotifyAll();
  for (std::thread& thread : threads_) thread.join();
}

void MaskWorkers::Add(std::vector<SequenceMaskJob> jobs) {
  if (jobs.empty()) return;
  {
    const MutexLock lock(mutex_);
    for (SequenceMaskJob& job : jobs) jobs_[kQuick].Push(std::move(job));
  }
  jobs.size() == 1 ? job_or_stop_[kQuick].NotifyOne() : job_or_stop_[kQuick].NotifyAll();
}

void MaskWorkers::Cancel(SequenceId id) {
  const MutexLock lock(mutex_);
  std::ranges::replace(taken_, std::optional(id), std::nullopt);
  for (const Lane lane : {kQuick, kSlow}) jobs_[lane].Remove(id);
}

void MaskWorkers::Work(int worker, Lane lane) {
  while (std::optional<SequenceMaskJob> next = Take(worker, lane)) {
    const Clock::time_point start = Clock::now();
    std::optional<Masks> masks =
        lane == kQuick ? MakeMasksIfQuick(next->job) : MakeMasks(next->job);
    if (!masks) {
      MoveToSlowLane(worker, *std::move(next));
      continue;
    }
    observer_.OnMasks({.time = Clock::now() - start, .is_slow = lane == kSlow});
    sink_(next->id, *std::move(masks));
  }
}

std::optional<SequenceMaskJob> MaskWorkers::Take(int worker, Lane lane) {
  const MutexLock lock(mutex_);
  while (jobs_[lane].empty() && !stopping_) job_or_stop_[lane].Wait(mutex_);
  if (stopping_) return std::nullopt;
  std::optional<SequenceMaskJob> job = jobs_[lane].Pop();
  taken_[worker] = job->id;
  return job;
}

void MaskWorkers::MoveToSlowLane(int worker, SequenceMaskJob job) {
  const MutexLock lock(mutex_);
  if (!taken_[worker]) return;
  jobs_[kSlow].Push(std::move(job));
  job_or_stop_[kSlow].NotifyOne();
}

}  // namespace reprise
