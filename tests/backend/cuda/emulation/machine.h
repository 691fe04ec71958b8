// The global state of the emulated CUDA runtime and cuBLASLt.
#pragma once

#include <cuda_runtime.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <variant>
#include <vector>

#include "engine/base/mutex.h"
#include "tests/backend/cuda/emulation/device.h"
#include "tests/backend/cuda/emulation/kernel_runner.h"
#include "tests/backend/cuda/emulation/memory.h"

namespace reprise::emulation {

// A kernel, or anything else that a stream does.
using Work = std::variant<KernelLaunch, std::function<void()>>;
using WorkList = std::vector<std::shared_ptr<const Work>>;

struct Capture {
  std::thread::id thread = std::this_thread::get_id();
  bool invalidated = false;
  WorkList work;
};

}  // namespace reprise::emulation

struct CUstream_st {
  std::deque<std::shared_ptr<const reprise::emulation::Work>> pending;
  std::optional<reprise::emulation::Capture> capture;
  bool ends_with_library_call = false;
};

namespace reprise::emulation {

// Use it only through WithMachine. Each API call holds `mutex` throughout, even while it runs
// kernels.
struct Machine {
  // The error that the current API call must return (no device, an earlier fault or an injected
  // failure), or cudaSuccess.
  cudaError_t PendingError();

  // Appends to the stream, or to its capture.
  cudaError_t Enqueue(cudaStream_t stream, Work work);
  // Does the stream's work up to and including `last`, or all of it.
  cudaError_t Drain(cudaStream_t stream, const Work* last = nullptr);
  // For calls that are forbidden during a capture. If this thread is capturing, invalidates the
  // capture and returns an error.
  cudaError_t RefuseIfThreadCaptures();

  template <typename Handle, typename... Fields>
  Handle* Create(Fields... fields) {
    ++live_resources;
    return new Handle{std::move(fields)...};
  }
  template <typename Handle>
  void Destroy(Handle* handle) {
    --live_resources;
    delete handle;
  }

  static inline thread_local int current_card = 0;

  Mutex mutex;
  Device device;
  Counts counts;
  double microseconds = 0;  // The device's clock, which advances only when work runs.
  int64_t live_resources = 0;
  std::optional<int64_t> calls_before_failure;
  std::string fault;  // What a kernel did wrong. Empty if none has.
  Heap device_memory;
  Heap pinned_memory;
  std::set<cudaStream_t> streams;
  std::map<const void*, int> allowed_shared_bytes;  // By kernel.
  KernelRunner runner{device_memory};
};

Machine& TheMachine();

// Returns body(machine), under the lock.
template <typename Body>
auto WithMachine(Body body) {
  const MutexLock lock(TheMachine().mutex);
  return body(TheMachine());
}

}  // namespace reprise::emulation
