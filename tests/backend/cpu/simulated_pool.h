// A pool that stands for a machine with more cores and NUMA nodes than this one.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/backend/cpu/thread_pool.h"

namespace reprise::cpu {

// Runs every task on the calling thread, as the thread whose share it is. The last share goes
// first, so a task that needs another of its own job gives a wrong result.
class SimulatedPool : public ThreadPool {
 public:
  SimulatedPool(int threads, int nodes) : ThreadPool(threads, std::vector<Cpus>(nodes)) {}

  void Run(int64_t count, Task task) override {
    job_sizes.push_back(count);
    for (running_thread = threads() - 1; running_thread >= 0; --running_thread) {
      for (int64_t i = ShareStart(count, running_thread); i < ShareStart(count, running_thread + 1);
           ++i) {
        task(i, running_thread);
      }
    }
  }

  std::vector<int64_t> job_sizes;
  int running_thread = 0;
};

}  // namespace reprise::cpu
