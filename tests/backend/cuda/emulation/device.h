// A CUDA device emulated on the CPU, and the controls that tests have over it. It is never shipped.
//
// The back end's host code and kernels are compiled unchanged, with include/ first on the include
// path. Each GPU thread is a fiber (warp.h). A stream does its work as late as CUDA allows: when
// something waits for it. A kernel that breaks a rule fails that wait, and every later call, with
// cudaErrorLaunchFailure.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tests/backend/cuda/emulation/kernel_launch.h"

namespace reprise::emulation {

// The order in which an emulated cuBLASLt algorithm adds. The kSplit kinds model a split of the
// depth inside a block, which no cuBLASLt preference can rule out.
enum class Algorithm {
  kTensorCoreOrder,
  kSplitDepth,
  kSplitDepthBelow8Rows,
  kUnsupported,
};

struct Architecture {
  int major;
  int minor;
  int shared_bytes;  // The most shared memory that a block can ask for.
};
inline constexpr Architecture kSm75 = {7, 5, 64 << 10};
inline constexpr Architecture kSm80 = {8, 0, 163 << 10};
inline constexpr Architecture kSm86 = {8, 6, 99 << 10};
inline constexpr Architecture kSm90 = {9, 0, 227 << 10};

struct Device {
  cudaError_t init_error = cudaSuccess;  // If not cudaSuccess, every call returns this.
  // The names of cards that are listed before this one. Any call that uses one of them fails.
  std::vector<std::string> other_cards;
  Architecture architecture = kSm90;
  int multiprocessors = 3;
  int64_t memory_bytes = int64_t{2} << 30;
  // The host's file cache, which an integrated device counts as used.
  int64_t cached_file_bytes = 0;
  bool integrated = false;
  // The default is so large that no test's model has its kernels timed, and every matmul uses its
  // baseline.
  int l2_cache_bytes = 1 << 30;
  int driver_version = 13000;
  int max_cluster_blocks = 8;
  uint64_t seed = 0;  // Decides the order in which blocks, warps and lanes run.
  // What cuBLASLt offers, best first.
  std::vector<Algorithm> algorithms = {Algorithm::kTensorCoreOrder};
  double library_microseconds = 1;     // The duration of each cuBLASLt matmul.
  double bytes_per_microsecond = 1e6;  // Read or written by a copy within the device.
  // Called for each launch as it is enqueued or captured. It may change or replace the kernel.
  std::function<void(KernelLaunch&)> on_launch;
};

// Replaces the device, and clears errors and counts. Memory, streams and graphs stay as they are.
void InstallDevice(const Device& device);

struct Counts {
  int64_t allocations = 0;
  int64_t captures = 0;
  int64_t copies_in = 0;
  int64_t copies_out = 0;
  int64_t graph_launches = 0;
  int64_t kernel_launches = 0;  // Outside graphs.
  int64_t timings = 0;
  int64_t library_matmuls = 0;  // Counted when they run, inside graphs too.
};
// The counts since the last call of TakeCounts or InstallDevice.
Counts TakeCounts();

// Allocations and handles that have not been released.
int64_t LiveResources();

// Lets `calls` calls to the runtime or cuBLASLt succeed, and fails the next. Calls that free a
// resource are not counted.
void FailAfterCalls(int64_t calls);
// Whether the failure that FailAfterCalls arranged has yet to happen.
bool FailureIsPending();

}  // namespace reprise::emulation
