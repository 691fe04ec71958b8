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
    for (SequenceMaskJob& job : jobs) quick_jobs_.push_back(std::move(job));
  }
  jobs.size() == 1 ? job_or_stop_[kQuick].NotifyOne() : job_or_stop_[kQuick].NotifyAll();
}

void MaskWorkers::Cancel(SequenceId id) {
  const MutexLock lock(mutex_);
  std::ranges::replace(taken_, std::optional(id), std::nullopt);
  std::erase_if(quick_jobs_, [id](const SequenceMaskJob& job) { return job.id == id; });
  slow_jobs_.Remove(id);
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
    const Clock::duration time = Clock::now() - start;
    if (lane == kSlow) ChargeSlowJob(worker, time);
    observer_.OnMasks({.time = time, .is_slow = lane == kSlow});
    sink_(next->id, *std::move(masks));
  }
}

std::optional<SequenceMaskJob> MaskWorkers::Take(int worker, Lane lane) {
  const MutexLock lock(mutex_);
  while ((lane == kQuick ? quick_jobs_.empty() : slow_jobs_.empty()) && !stopping_) {
    job_or_stop_[lane].Wait(mutex_);
  }
  if (stopping_) return std::nullopt;
  SequenceMaskJob job = lane == kQuick ? std::move(quick_jobs_.front()) : slow_jobs_.Pop();
  if (lane == kQuick) quick_jobs_.pop_front();
  taken_[worker] = job.id;
  return job;
}

void MaskWorkers::MoveToSlowLane(int worker, SequenceMaskJob job) {
  const MutexLock lock(mutex_);
  if (!taken_[worker]) return;
  slow_jobs_.Push(std::move(job));
  job_or_stop_[kSlow].NotifyOne();
}

void MaskWorkers::ChargeSlowJob(int worker, Clock::duration time) {
  const MutexLock lock(mutex_);
  if (const std::optional<SequenceId> id = taken_[worker]) slow_jobs_.Charge(*id, time);
}

}  // namespace reprise
