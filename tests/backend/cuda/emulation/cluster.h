// Blocks that run at once, by turns. A launch without clusters has one block in each.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "tests/backend/cuda/emulation/block.h"

namespace reprise::emulation {

// It can be started again and again, which saves making stacks.
class Cluster {
 public:
  Cluster(const Heap& global_memory, Order& order) : global_(global_memory), order_(order) {}

  // Becomes the cluster of `launch` that has this number, counted along x first.
  void Start(const KernelLaunch& launch, int64_t number);
  // Runs what can run while the previous kernel has not. This is optional.
  absl::Status RunUntilWait() { return Run(/*is_early=*/true); }
  absl::Status Finish();

 private:
  absl::Status Run(bool is_early);

  const Heap& global_;
  Order& order_;
  std::vector<std::unique_ptr<Block>> all_blocks_;  // As many as any launch has needed.
  std::vector<Block*> blocks_;                      // By rank.
};

}  // namespace reprise::emulation
