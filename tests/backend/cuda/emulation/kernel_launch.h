// One kernel launch, as an emulated stream holds it and as Device::on_launch sees it.
#pragma once

#include <cuda_runtime.h>

#include <any>
#include <functional>

namespace reprise::emulation {

struct KernelLaunch {
  dim3 grid = dim3();
  int threads = 0;  // Per block: whole warps, along x.
  int shared_bytes = 0;
  int cluster_blocks = 1;
  bool overlaps = false;         // Whether it may start before the previous kernel has ended.
  double microseconds = 10;      // The duration that events will report.
  std::any args;                 // For Device::on_launch to look at.
  std::function<void()> thread;  // What each thread runs.
};

}  // namespace reprise::emulation
