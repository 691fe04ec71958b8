#include "tests/backend/cuda/emulation/cluster.h"

#include <algorithm>

#include "engine/base/status.h"

namespace reprise::emulation {

void Cluster::Start(const KernelLaunch& launch, int64_t number) {
  blocks_.resize(launch.cluster_blocks);
  for (int rank = 0; rank < launch.cluster_blocks; ++rank) {
    if (rank == std::ssize(all_blocks_)) {
      all_blocks_.push_back(std::make_unique<Block>(global_, order_));
    }
    blocks_[rank] = all_blocks_[rank].get();
    blocks_[rank]->Start(launch, number * launch.cluster_blocks + rank, blocks_);
  }
}

absl::Status Cluster::Finish() {
  RETURN_IF_ERROR(Run(/*is_early=*/false));
  for (const Block* block : blocks_) RETURN_IF_ERROR(block->CheckEnded());
  return absl::OkStatus();
}

absl::Status Cluster::Run(bool is_early) {
  std::vector<Block*> turns = blocks_;
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    order_.Shuffle(turns);
    for (Block* block : turns) {
      ASSIGN_OR_RETURN(const bool ran, block->Run(is_early));
      has_moved |= ran;
    }
    if (std::ranges::all_of(blocks_, [](Block* block) { return block->IsAt(kClusterBarrier); })) {
      for (Block* block : blocks_) block->ReleaseWarps();
      has_moved = true;
    }
  }
  return absl::OkStatus();
}

}  // namespace reprise::emulation
