#include "tests/backend/cuda/emulation/warp.h"

#include <cstdlib>
#include <numeric>

#include "engine/base/status.h"

namespace reprise::emulation {
namespace {

// Not a multiple of the page size, so that the stacks' tops fall into different cache sets.
constexpr size_t kStackBytes = 64 * 1024 + 11 * 64;

std::string LocationText(SourceLocation site) {
  const std::string_view path = site.file;
  return Cat(path.substr(path.rfind('/') + 1), ":", site.line);
}

}  // namespace

std::string WaitLocation::Text() const {
  return site.file == nullptr ? sync_point->name
                              : Cat(sync_point->name, " (", LocationText(site), ")");
}

Warp::Warp() : stacks_(std::make_unique_for_overwrite<std::byte[]>(kLanes * kStackBytes)) {
  for (int lane = 0; lane < kLanes; ++lane) {
    lanes_[lane].warp = this;
    lanes_[lane].registers = &registers_.Of(lane, 0);
  }
}

void Warp::Start(unsigned first_thread, const std::function<void()>& body, RandomOrder& order) {
  body_ = &body;
  stop_ = {};
  arrived_ = 0;
  fault_.clear();
  std::array<int, kLanes> ring;
  std::iota(ring.begin(), ring.end(), 0);
  order.Shuffle(ring);
  for (int i = 0; i < kLanes; ++i) {
    Thread& thread = lanes_[ring[i]];
    thread.context =
        fibers::make_fcontext(&stacks_[0] + (i + 1) * kStackBytes, kStackBytes, RunThread);
    thread.next = &lanes_[ring[(i + 1) % kLanes]];
    thread.index = first_thread + ring[i];
    thread.copies.Clear();
    thread.products.clear();
  }
}

void Warp::Run(RandomOrder& order) { SwitchToThread(caller_, lanes_[order.Below(kLanes)]); }

void Warp::RunThread(fibers::transfer_t suspended) {
  *static_cast<fibers::fcontext_t*>(suspended.data) = suspended.fctx;
  (*running_thread->warp->body_)();
  SyncWarpAt(kEnd, {});
  std::abort();  // Nothing resumes a thread that has ended.
}

void Warp::Complete() {
  arrived_ = 0;
  if (stop_.sync_point->perform != nullptr) return stop_.sync_point->perform(registers_);
  Switch(running_thread->context, caller_);
}

void Warp::FaultDiverged(const SyncPoint& sync_point, SourceLocation site) {
  const WaitLocation other = {&sync_point, site};
  Fault(
      Cat("its warp diverged: it is at ", other.Text(), ", and other lanes are at ", stop_.Text()),
      {});
}

void Fault(std::string_view what, SourceLocation site) {
  Warp& warp = *running_thread->warp;
  warp.fault_ = Cat("thread ", threadIdx.x, site.file == nullptr ? "" : " at " + LocationText(site),
                    ": ", what);
  Switch(running_thread->context, warp.caller_);
  std::abort();  // Nothing resumes a thread that has faulted.
}

}  // namespace reprise::emulation
