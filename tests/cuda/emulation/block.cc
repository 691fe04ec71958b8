#include "tests/cuda/emulation/block.h"

#include <algorithm>

#include "engine/base/status.h"

namespace reprise::emulation {

void Block::Start(const KernelLaunch& launch, int64_t number) {
  launch_ = &launch;
  const dim3& grid = launch.grid;
  index_ = dim3(number % grid.x, number / grid.x % grid.y, number / grid.x / grid.y);
  has_waited_ = false;
  shared_.Renew(launch.shared_bytes);
  warps_.clear();
  for (int i = 0; i < launch.threads / kLanes; ++i) {
    if (i == std::ssize(all_warps_)) all_warps_.push_back(std::make_unique<Warp>());
    warps_.push_back(all_warps_[i].get());
    warps_.back()->Start(i * kLanes, launch.thread, order_);
  }
  ready_ = warps_;
}

absl::Status Block::RunUntilWait() {
  is_early_ = true;
  return Run();
}

absl::Status Block::Finish() {
  is_early_ = false;
  RETURN_IF_ERROR(Run());
  if (launch_->overlaps && !has_waited_) return Error("it never called WaitForPreviousKernel");
  if (shared_.Overrun()) return Error("it wrote past the end of shared memory");
  return absl::OkStatus();
}

absl::Status Block::Run() {
  running_ = this;
  blockIdx = index_;
  gridDim = launch_->grid;
  while (!ready_.empty()) {
    order_.Shuffle(ready_);
    for (Warp* warp : ready_) {
      warp->Run(order_);
      if (!warp->fault().empty()) return Error(warp->fault());
    }
    ready_ = warps_;
    std::erase_if(ready_,
                  [](Warp* warp) { return warp->stop().meeting != &kWaitForPreviousKernel; });
    if (!ready_.empty()) break;

    const Stop& stop = warps_.front()->stop();
    for (const Warp* warp : warps_) {
      if (warp->stop() == stop) continue;
      return Error(
          Cat("deadlock: one warp is at ", stop.Text(), ", and another at ", warp->stop().Text()));
    }
    if (stop.meeting == &kBarrier) ready_ = warps_;
  }
  return absl::OkStatus();
}

absl::Status Block::Error(std::string_view what) const {
  return absl::InternalError(Cat("block (", index_.x, ", ", index_.y, ", ", index_.z, "): ", what));
}

}  // namespace reprise::emulation
