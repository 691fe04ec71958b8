#include "engine/backend/cpu/thread_pool.h"

#include <chrono>
#include <system_error>

#include "engine/base/status.h"

namespace reprise::cpu {
namespace {

// Spins until `done` returns true, for at most a little longer than the gap between two steps.
// Returns false on timeout.
template <typename Done>
bool SpinUntil(Done done, bool yield) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + std::chrono::microseconds(500);
  do {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
    if (yield) std::this_thread::yield();
  } while (Clock::now() < deadline);
  return false;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ThreadPool>> ThreadPool::Create(int threads) {
  if (threads < 1) return InvalidArgument("expected at least 1 thread, found ", threads);
  std::unique_ptr<ThreadPool> pool(new ThreadPool(threads));
  try {
    for (int i = 1; i < threads; ++i) pool->workers_.emplace_back(&ThreadPool::Work, pool.get(), i);
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        Cat("cannot start ", threads, " threads: ", error.what(), "; ask for fewer"));
  }
  return pool;
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  WakeWorkers();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Run(int64_t count, Task task) {
  const MutexLock lock(caller_mutex_);
  if (count <= 1 || threads() == 1) {
    for (int64_t index = 0; index < count; ++index) task(index, 0);
    return;
  }
  task_ = &task;
  unfinished_ = static_cast<int32_t>(count);
  for (int i = 0; i < threads(); ++i) {
    shares_[i].end = count * (i + 1) / threads();
    shares_[i].left.store(shares_[i].end - count * i / threads(), std::memory_order_release);
  }
  WakeWorkers();
  RunUnclaimedTasks(0);
  // The caller does not yield: next to a busy process, that could cost a time slice for every job.
  if (SpinUntil([&] { return unfinished_ == 0; }, /*yield=*/false)) return;
  for (int32_t left = unfinished_; left != 0; left = unfinished_) unfinished_.wait(left);
}

void ThreadPool::Work(int thread) {
  int32_t seen = 0;
  while (true) {
    // Workers yield, because with more threads than cores the caller may be waiting for this core.
    if (!SpinUntil([&] { return jobs_ != seen; }, /*yield=*/true)) jobs_.wait(seen);
    seen = jobs_;
    if (stopping_) return;
    RunUnclaimedTasks(thread);
  }
}

void ThreadPool::RunUnclaimedTasks(int thread) {
  int32_t finished = 0;
  for (int i = 0; i < threads(); ++i) {
    Share& share = shares_[(thread + i) % threads()];
    while (share.left.load(std::memory_order_relaxed) > 0) {
      const int64_t left = share.left.fetch_sub(1, std::memory_order_acquire);
      if (left <= 0) break;
      (*task_)(share.end - left, thread);
      ++finished;
    }
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished) unfinished_.notify_one();
}

void ThreadPool::WakeWorkers() {
  ++jobs_;
  jobs_.notify_all();
}

}  // namespace reprise::cpu
