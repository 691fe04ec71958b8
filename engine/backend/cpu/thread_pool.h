#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace reprise::cpu {

// Threads that last. They spin for a moment after each job, since a step has hundreds in a row,
// and then sleep. A job ends when its tasks have, so a thread that has lost its core, or is still
// waking, holds nothing up.
class ThreadPool {
 public:
  // `thread` is below threads(), and no two tasks that run at once have the same.
  using Task = absl::FunctionRef<void(int64_t index, int thread)>;

  // The caller of Run counts as one of the threads.
  static absl::StatusOr<std::unique_ptr<ThreadPool>> Create(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(shares_.size()); }

  // Runs tasks 0 to count - 1. Each thread starts with an even share of consecutive ones, in
  // order, so it can prefetch for the next; then it helps the others. Callers take turns.
  void Run(int64_t count, Task task);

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

  std::mutex caller_mutex_;
  std::vector<Share> shares_;
  // A worker reads this and Share::end only with a task in hand, which keeps the job from ending.
  const Task* task_ = nullptr;
  // These two have 32 bits, to be futexes.
  alignas(64) std::atomic<int32_t> unfinished_ = 0;
  alignas(64) std::atomic<int32_t> jobs_ = 0;  // Wraps around.
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace reprise::cpu
