// Runs kernels a cluster of blocks at a time, in a seeded random order.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "tests/backend/cuda/emulation/cluster.h"

namespace reprise::emulation {

class KernelRunner {
 public:
  explicit KernelRunner(const Heap& global_memory) : global_(global_memory) {}

  void Seed(uint64_t seed) { order_ = RandomOrder(seed); }

  // Runs launches that are consecutive in a stream. For a launch that overlaps, a few blocks run up
  // to WaitForPreviousKernel before the preceding kernels run, so whatever they read too early is
  // stale.
  absl::Status Run(std::span<const KernelLaunch* const> launches);

 private:
  struct Grid {
    const KernelLaunch* launch;
    std::vector<int64_t> waiting;                   // The numbers of the clusters yet to start.
    std::vector<std::unique_ptr<Cluster>> started;  // The clusters that were started early.
  };

  Grid Plan(const KernelLaunch& launch);
  std::unique_ptr<Cluster> StartNext(Grid& grid);
  absl::Status StartEarly(Grid& grid);
  absl::Status Finish(Grid& grid);

  const Heap& global_;
  RandomOrder order_{0};
  std::vector<std::unique_ptr<Cluster>> idle_;
};

}  // namespace reprise::emulation
