#include "tests/backend/cuda/emulation/kernel_runner.h"

#include <deque>
#include <numeric>

#include "engine/base/status.h"

namespace reprise::emulation {
namespace {

// How many kernels, and clusters of each, start early. They are few because each started block
// needs its own fiber stacks.
constexpr size_t kEarlyKernels = 2;
constexpr size_t kEarlyClusters = 2;

template <typename T>
T TakeLast(std::vector<T>& items) {
  T last = std::move(items.back());
  items.pop_back();
  return last;
}

}  // namespace

absl::Status KernelRunner::Run(std::span<const KernelLaunch* const> launches) {
  std::deque<Grid> grids;
  for (auto next = launches.begin(); next != launches.end() || !grids.empty(); grids.pop_front()) {
    if (grids.empty()) grids.push_back(Plan(**next++));
    while (next != launches.end() && (*next)->overlaps && grids.size() <= kEarlyKernels) {
      RETURN_IF_ERROR(StartEarly(grids.emplace_back(Plan(**next++))));
    }
    RETURN_IF_ERROR(Finish(grids.front()));
  }
  return absl::OkStatus();
}

KernelRunner::Grid KernelRunner::Plan(const KernelLaunch& launch) {
  Grid grid = {&launch, std::vector<int64_t>(int64_t{launch.grid.x} * launch.grid.y *
                                             launch.grid.z / launch.cluster_blocks)};
  std::iota(grid.waiting.begin(), grid.waiting.end(), 0);
  order_.Shuffle(grid.waiting);
  return grid;
}

std::unique_ptr<Cluster> KernelRunner::StartNext(Grid& grid) {
  auto cluster = idle_.empty() ? std::make_unique<Cluster>(global_, order_) : TakeLast(idle_);
  cluster->Start(*grid.launch, TakeLast(grid.waiting));
  return cluster;
}

absl::Status KernelRunner::StartEarly(Grid& grid) {
  while (!grid.waiting.empty() && grid.started.size() < kEarlyClusters) {
    RETURN_IF_ERROR(grid.started.emplace_back(StartNext(grid))->RunUntilWait());
  }
  return absl::OkStatus();
}

absl::Status KernelRunner::Finish(Grid& grid) {
  while (!grid.started.empty() || !grid.waiting.empty()) {
    std::unique_ptr<Cluster> cluster =
        grid.started.empty() ? StartNext(grid) : TakeLast(grid.started);
    RETURN_IF_ERROR(cluster->Finish());
    idle_.push_back(std::move(cluster));
  }
  return absl::OkStatus();
}

}  // namespace reprise::emulation
