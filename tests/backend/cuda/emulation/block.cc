#include "tests/backend/cuda/emulation/block.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"

namespace reprise::emulation {

void Block::Start(const KernelLaunch& launch, int64_t number, std::span<Block* const> cluster) {
  launch_ = &launch;
  cluster_ = cluster;
  barriers_.Clear();
  const dim3& grid = launch.grid;
  index_ = dim3(number % grid.x, number / grid.x % grid.y, number / grid.x / grid.y);
  has_waited_ = false;
  shared_.Reset(launch.shared_bytes);
  warps_.clear();
  for (int i = 0; i < launch.threads / kLanes; ++i) {
    if (i == std::ssize(all_warps_)) all_warps_.push_back(std::make_unique<Warp>());
    warps_.push_back(all_warps_[i].get());
    warps_.back()->Start(i * kLanes, launch.thread, order_);
  }
  ReleaseWarps();
}

absl::StatusOr<bool> Block::Run(bool is_early) {
  running_ = this;
  is_early_ = is_early;
  blockIdx = index_;
  gridDim = launch_->grid;
  for (bool has_run = false;; has_run = true) {
    std::vector<Warp*> ready = std::exchange(released_, {});
    if (ready.empty()) {
      ready = warps_;
      if (!IsAt(kBarrier)) std::erase_if(ready, [&](Warp* warp) { return !CanResume(*warp); });
    }
    if (ready.empty()) return has_run;
    order_.Shuffle(ready);
    for (Warp* warp : ready) {
      warp->Run(order_);
      if (!warp->fault().empty()) return Error(warp->fault());
    }
  }
}

bool Block::CanResume(const Warp& warp) {
  if (warp.stop().sync_point == &kWaitForPreviousKernel) return !is_early_;
  return warp.stop().sync_point == &kWaitForPhase &&
         barriers_.HasPhaseEnded(warp.awaited_phase.barrier, warp.awaited_phase.parity);
}

bool Block::IsAt(const SyncPoint& sync_point) const {
  const WaitLocation& stop = warps_.front()->stop();
  return stop.sync_point == &sync_point &&
         std::ranges::all_of(warps_, [&](const Warp* warp) { return warp->stop() == stop; });
}

absl::Status Block::CheckEnded() const {
  if (!IsAt(kEnd)) {
    const WaitLocation& stop = warps_.front()->stop();
    const auto other = std::ranges::find_if(warps_, [&](Warp* at) { return at->stop() != stop; });
    if (other == warps_.end()) return Error(Cat("deadlock: every warp is at ", stop.Text()));
    return Error(Cat("deadlock: one warp is at ", stop.Text(), ", and another at ",
                     (*other)->stop().Text()));
  }
  if (launch_->overlaps && !has_waited_) return Error("it never called WaitForPreviousKernel");
  if (barriers_.HasCopiesUnderWay()) return Error("it ended before a bulk copy to it did");
  if (shared_.Overrun()) return Error("it wrote past the end of shared memory");
  return absl::OkStatus();
}

Block& Block::Peer(int rank) const {
  if (rank >= std::ssize(cluster_)) Fault("the cluster has no block of that rank", {});
  Block& peer = *cluster_[rank];
  if (&peer != this && peer.IsAt(kEnd)) Fault("it reaches into a block that has ended", {});
  return peer;
}

absl::Status Block::Error(std::string_view what) const {
  return absl::InternalError(Cat("block (", index_.x, ", ", index_.y, ", ", index_.z, "): ", what));
}

}  // namespace reprise::emulation
