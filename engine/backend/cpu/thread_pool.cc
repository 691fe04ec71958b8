#include "engine/backend/cpu/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <system_error>
#include <thread>

#include "engine/base/mutex.h"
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
#elif defined(__aarch64__)
      asm volatile("isb");  // Most Arm cores do not pause for `yield`.
#endif
    }
    if (yield) std::this_thread::yield();
  } while (Clock::now() < deadline);
  return false;
}

// Workers spin briefly after each job, since a step has hundreds in a row, and then sleep. A job
// ends when its tasks have ended, so a worker that is descheduled or still waking, and has claimed
// no task, delays nothing.
//
// No cache line is written by all threads. Every task of every job has a ticket, from one rising
// series, so the caller starts a job by publishing its tickets, with nothing to reset. Each share
// has its own cursor, and each thread its own count of finished tasks, which the caller adds up.
class Workers : public ThreadPool {
 public:
  Workers(int threads, std::vector<Cpus> nodes)
      : ThreadPool(threads, std::move(nodes)), cursors_(threads), finished_(threads) {}

  ~Workers() override {
    stopping_ = true;
    WakeWorkers();
    for (std::thread& worker : workers_) worker.join();
  }

  void Start() {
    for (int i = 1; i < threads(); ++i) workers_.emplace_back(&Workers::Work, this, i);
  }

  void Run(int64_t count, Task task) override ABSL_LOCKS_EXCLUDED(caller_mutex_) {
    const MutexLock lock(caller_mutex_);
    if (count <= 1 || threads() == 1) {
      for (int64_t index = 0; index < count; ++index) task(index, 0);
      return;
    }
    const Job job = {end_.load(std::memory_order_relaxed), count};
    task_ = &task;
    first_.store(job.first, std::memory_order_relaxed);
    end_.store(job.first + count, std::memory_order_release);
    WakeWorkers();
    // The caller visits every share, so the job ends even if no worker wakes.
    int64_t done = 0;
    for (int share = 0; share < threads(); ++share) done += RunShare(job, share, 0);
    finished_[0].value.store(finished_[0].value + done, std::memory_order_relaxed);
    AwaitFinished(job.first + count);
  }

 private:
  struct Job {
    int64_t first, count;  // Its tickets.
  };
  // Some processors fetch cache lines in pairs.
  struct alignas(128) Counter {
    std::atomic<int64_t> value = 0;
  };

  void Work(int thread) {
    const ScopedAffinity on_own_node(CpusOf(NodeOf(thread)));
    int32_t seen = 0;
    while (true) {
      // Workers yield, because with more threads than cores the caller may be waiting for this
      // core.
      if (!SpinUntil([&] { return jobs_ != seen; }, /*yield=*/true)) jobs_.wait(seen);
      seen = jobs_;
      if (stopping_) return;
      // If another job has started between these loads, the count is not positive.
      const int64_t end = end_.load(std::memory_order_acquire);
      const int64_t first = first_.load(std::memory_order_relaxed);
      if (first < end) Help({first, end - first}, thread);
    }
  }

  // Runs a worker's own share, and what is left of those 1, 2, 4 and so on from it. If all workers
  // looked at all shares, the traffic would grow with the square of their number.
  void Help(Job job, int thread) {
    int64_t done = RunShare(job, thread, thread);
    for (int distance = 1; distance < threads(); distance *= 2) {
      if ((thread ^ distance) < threads()) done += RunShare(job, thread ^ distance, thread);
    }
    if (done == 0) return;
    finished_[thread].value += done;
    if (!caller_sleeps_) return;
    ++wake_ups_;
    wake_ups_.notify_one();
  }

  // Returns how many tasks it ran. Once a job has ended, every cursor is past that job's share, so
  // a worker that is late claims nothing.
  int64_t RunShare(Job job, int share, int thread) {
    const int64_t start = job.first + ShareStart(job.count, share);
    const int64_t end = job.first + ShareStart(job.count, share + 1);
    std::atomic<int64_t>& cursor = cursors_[share].value;
    int64_t done = 0;
    for (int64_t seen = cursor.load(std::memory_order_relaxed); std::max(seen, start) < end;) {
      const int64_t ticket = std::max(seen, start);
      if (!cursor.compare_exchange_weak(seen, ticket + 1, std::memory_order_relaxed)) continue;
      (*task_)(ticket - job.first, thread);
      seen = ticket + 1;
      ++done;
    }
    return done;
  }

  void AwaitFinished(int64_t tickets) {
    const auto all_finished = [&] {
      int64_t total = 0;
      for (const Counter& finished : finished_) total += finished.value;
      return total == tickets;
    };
    // The caller does not yield: next to a busy process, that could cost a time slice for every
    // job.
    if (SpinUntil(all_finished, /*yield=*/false)) return;
    caller_sleeps_ = true;
    for (int32_t seen = wake_ups_; !all_finished(); seen = wake_ups_) wake_ups_.wait(seen);
    caller_sleeps_ = false;
  }

  void WakeWorkers() {
    ++jobs_;
    jobs_.notify_all();
  }

  std::vector<Counter> cursors_;   // For each share, the ticket after the last that was claimed.
  std::vector<Counter> finished_;  // For each thread, its tasks in all jobs.
  std::vector<std::thread> workers_;
  // Serialises calls of Run. Workers never take it: they synchronise through the atomics.
  alignas(128) Mutex caller_mutex_;

  // Only the caller writes this line. jobs_ and wake_ups_ may wrap around, and have 32 bits so that
  // waiting on them is a plain futex wait.
  alignas(128) std::atomic<int32_t> jobs_ = 0;
  std::atomic<int64_t> first_ = 0, end_ = 0;  // The newest job's tickets.
  const Task* task_ = nullptr;  // Read only after claiming a task, which keeps the job from ending.
  std::atomic<bool> stopping_ = false, caller_sleeps_ = false;

  alignas(128) std::atomic<int32_t> wake_ups_ = 0;
};

}  // namespace

std::vector<Cpus> NodesToSpreadOver(int threads, const Cpus& cpus,
                                    const std::filesystem::path& root) {
  const std::vector<Cpus> nodes = GroupByNode(cpus, root);
  const int count = static_cast<int>(nodes.size());
  const bool has_a_core_each = threads <= CountCores(cpus, root);
  const auto has_room = [&](const Cpus& node) {
    return (has_a_core_each ? CountCores(node, root) : std::ssize(node)) * count >= threads;
  };
  return count > 1 && threads >= count && std::ranges::all_of(nodes, has_room)
             ? nodes
             : std::vector<Cpus>();
}

absl::StatusOr<std::unique_ptr<ThreadPool>> ThreadPool::Create(int threads,
                                                               std::vector<Cpus> nodes) {
  if (threads < 1) return InvalidArgument("expected at least 1 thread, found ", threads);
  if (nodes.empty()) nodes.emplace_back();
  auto pool = std::make_unique<Workers>(threads, std::move(nodes));
  try {
    pool->Start();
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        Cat("cannot start ", threads, " threads: ", error.what(), "; ask for fewer"));
  }
  return pool;
}

}  // namespace reprise::cpu
