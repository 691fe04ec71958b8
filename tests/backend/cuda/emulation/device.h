// The emulated device, as tests see it. It exists for tests alone, and is never shipped.
//
// The back end's host code and kernels are compiled unchanged, with include/ first on the include
// path. A stream does its work as late as it may: when something waits for it. A kernel that breaks
// a rule fails that wait and every later call with cudaErrorLaunchFailure.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tests/backend/cuda/emulation/kernel_launch.h"

namespace reprise::emulation {

// How a cuBLASLt algorithm adds. Those that split do so inside a block, which no preference rules
// out.
enum class Algorithm {
  kTensorCoreOrder,
  kSplitDepth,
  kSplitDepthBelow8Rows,
  kUnsupported,
};

struct Architecture {
  int major;
  int minor;
  int shared_bytes;  // The most that a block can be allowed.
};
inline constexpr Architecture kSm75 = {7, 5, 64 << 10};
inline constexpr Architecture kSm80 = {8, 0, 163 << 10};
inline constexpr Architecture kSm86 = {8, 6, 99 << 10};
inline constexpr Architecture kSm90 = {9, 0, 227 << 10};

struct Device {
  cudaError_t absence = cudaSuccess;  // Otherwise what every call returns.
  // The names of cards that are listed before this one. A thread can do nothing on those.
  std::vector<std::string> other_cards;
  Architecture architecture = kSm90;
  int multiprocessors = 3;
  int64_t memory_bytes = int64_t{2} << 30;
  int64_t cached_file_bytes = 0;  // Of an integrated device, which counts them as used.
  bool integrated = false;
  // So large by default that no test's model is timed, and every matmul is its baseline.
  int l2_cache_bytes = 1 << 30;
  int driver_version = 13000;
  int most_cluster_blocks = 8;
  uint64_t seed = 0;  // Of the order of blocks, warps and lanes.
  std::vector<Algorithm> algorithms = {Algorithm::kTensorCoreOrder};  // Best first.
  double library_microseconds = 1;  // What each of their matmuls takes.
  // Sees each launch as it is enqueued or captured, and may put another kernel in its place.
  std::function<void(KernelLaunch&)> tamper;
};

// Replaces the device, and forgets errors and counts. Memory, streams and graphs stay as they are.
void Install(const Device& device);

struct Counts {
  int64_t allocations = 0;
  int64_t captures = 0;
  int64_t copies_in = 0;
  int64_t copies_out = 0;
  int64_t graph_launches = 0;
  int64_t kernel_launches = 0;  // Outside graphs.
  int64_t timings = 0;
  int64_t library_matmuls = 0;  // That have run, in graphs too.
};
// Since the last call, or Install.
Counts TakeCounts();

// Allocations and handles that have not been released.
int64_t LiveResources();

// Lets so many calls to the runtime or cuBLASLt pass, and fails the next. Releases do not count.
void FailAfterCalls(int64_t calls);
// Whether that failure is still to come.
bool FailureIsPending();

}  // namespace reprise::emulation
