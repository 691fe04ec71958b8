// A cluster of blocks, which run concurrently by taking turns. In a launch without clusters, each
// block is a cluster of one.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "tests/backend/cuda/emulation/block.h"

namespace reprise::emulation {

// A Cluster is reused for many launches, to avoid allocating fiber stacks.
class Cluster {
 public:
  Cluster(const Heap& global_memory, RandomOrder& order) : global_(global_memory), order_(order) {}

  // Resets this object to run cluster `number` of `launch`, counting along x first.
  void Start(const KernelLaunch& launch, int64_t number);
  // Runs every thread up to its WaitForPreviousKernel. Calling this before Finish is optional.
  absl::Status RunUntilWait() { return Run(/*is_early=*/true); }
  absl::Status Finish();

 private:
  absl::Status Run(bool is_early);

  const Heap& global_;
  RandomOrder& order_;
  std::vector<std::unique_ptr<Block>> all_blocks_;  // As many as any launch has needed.
  std::vector<Block*> blocks_;                      // By rank.
};

}  // namespace reprise::emulation
