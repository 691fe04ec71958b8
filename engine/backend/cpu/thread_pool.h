// The CPU back end's worker threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/base/mutex.h"

namespace reprise::cpu {

// Persistent threads that run jobs: one job is the tasks of one call of Run. Workers spin briefly
// after each job, since a step has hundreds in a row, and then sleep. A job ends when its tasks
// have ended, so a worker that is descheduled or still waking, and has claimed no task, delays
// nothing.
class ThreadPool {
 public:
  // `thread` is below threads(), and differs between any two tasks that run at the same time.
  using Task = absl::FunctionRef<void(int64_t index, int thread)>;

  // The caller of Run counts as one of the threads.
  static absl::StatusOr<std::unique_ptr<ThreadPool>> Create(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(shares_.size()); }

  // Runs tasks 0 to count - 1, and returns when all have ended. Each thread starts on an equal
  // share of consecutive tasks, in order, so that a task can prefetch for the next. It then takes
  // tasks from the other shares. Concurrent calls run one after another.
  void Run(int64_t count, Task task) ABSL_LOCKS_EXCLUDED(caller_mutex_);

 private:
  // Tasks [end - left, end) have not been claimed.
  struct alignas(64) Share {
    std::atomic<int64_t> left = 0;
    int64_t end = 0;
  };

  explicit ThreadPool(int threads) : shares_(threads) {}

  void Work(int thread);
  void RunUnclaimedTasks(int thread);
  void WakeWorkers();

  // Serialises calls of Run. Workers never take it: they synchronise through the atomics below.
  Mutex caller_mutex_;
  std::vector<Share> shares_;
  // A worker reads task_ and Share::end only after claiming a task, which keeps the job from
  // ending.
  const Task* task_ = nullptr;
  // unfinished_ and jobs_ have 32 bits so that waiting on them is a plain futex wait.
  alignas(64) std::atomic<int32_t> unfinished_ = 0;
  alignas(64) std::atomic<int32_t> jobs_ = 0;  // Counts the jobs started. May wrap around.
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace reprise::cpu
