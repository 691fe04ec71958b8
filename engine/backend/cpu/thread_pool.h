// The CPU back end's worker threads.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/base/cpu_topology.h"

namespace reprise::cpu {

// `cpus` grouped by NUMA node, if there are several and `threads` fit them evenly: each node gets
// at least one, and no thread shares a core or a CPU that it need not share. Otherwise, none.
std::vector<Cpus> NodesToSpreadOver(int threads, const Cpus& cpus,
                                    const std::filesystem::path& root = "/");

// Threads that run jobs: one job is the tasks of one call of Run. Tests and benchmarks derive pools
// that stand for more cores than the machine has.
class ThreadPool {
 public:
  // `thread` is below threads(), and differs between any two tasks that run at the same time.
  using Task = absl::FunctionRef<void(int64_t index, int thread)>;

  // The caller of Run counts as thread 0. The threads are spread evenly over `nodes`, the CPUs of
  // each NUMA node. With none, Linux places them, and the pool counts as one node.
  static absl::StatusOr<std::unique_ptr<ThreadPool>> Create(int threads,
                                                            std::vector<Cpus> nodes = {});

  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  virtual ~ThreadPool() = default;

  int threads() const { return threads_; }
  int nodes() const { return static_cast<int>(nodes_.size()); }
  int NodeOf(int thread) const { return thread * nodes() / threads_; }
  // Empty if any CPU will do. The pool keeps each worker on its node's CPUs, but does not change
  // the affinity of the thread that calls Run.
  const Cpus& CpusOf(int node) const { return nodes_[node]; }

  // The first task of a thread's share of a job.
  int64_t ShareStart(int64_t count, int thread) const {
    return (count * thread + threads_ - 1) / threads_;
  }

  // Runs tasks 0 to count - 1, and returns when all have ended. Each thread starts on an equal
  // share of consecutive tasks, in order, so that a task can prefetch for the next. It then takes
  // tasks from other shares. Concurrent calls run one after another.
  virtual void Run(int64_t count, Task task) = 0;

 protected:
  ThreadPool(int threads, std::vector<Cpus> nodes) : threads_(threads), nodes_(std::move(nodes)) {}

 private:
  int threads_;
  std::vector<Cpus> nodes_;
};

}  // namespace reprise::cpu
