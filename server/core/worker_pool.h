// A fixed number of threads that share one queue of jobs.
#pragma once

#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "engine/base/mutex.h"

namespace reprise {

// Starts jobs in the order in which they were posted. The destructor runs the jobs that are left.
class WorkerPool {
 public:
  explicit WorkerPool(int threads);
  ~WorkerPool();

  void Post(std::function<void()> job);

 private:
  // Waits for a job. Returns null once the pool is stopping and has no job left.
  std::function<void()> TakeJob();

  Mutex mutex_;
  CondVar changed_;
  std::deque<std::function<void()>> jobs_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  // Declared last, so that the threads are joined before the fields that they use are destroyed.
  std::vector<std::jthread> threads_;
};

}  // namespace reprise
