#pragma once

#include <cuda_runtime.h>

#include <any>
#include <functional>

namespace reprise::emulation {

struct KernelLaunch {
  dim3 grid = dim3();
  int threads = 0;  // In a block: whole warps, along x.
  int shared_bytes = 0;
  int cluster_blocks = 1;
  bool overlaps = false;         // Whether it may start before the previous kernel has ended.
  double microseconds = 10;      // What events will say that it took.
  std::any args;                 // For Device::tamper to look at.
  std::function<void()> thread;  // What each thread runs.
};

}  // namespace reprise::emulation
