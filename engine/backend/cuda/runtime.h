// Wrappers for the CUDA runtime: errors become statuses, and handles get RAII owners.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <type_traits>

#include "absl/status/statusor.h"
#include "engine/graph/bindings.h"

namespace reprise::cuda {

// `doing` completes "CUDA failed while ...".
absl::Status Check(cudaError_t error, std::string_view doing);

// Logs a failure that a destructor has no way to return.
void ReportFailedRelease(int code);

template <auto kRelease>
struct Releaser {
  template <typename T>
  void operator()(T* handle) const {
    if (const int code = kRelease(handle); code != 0) ReportFailedRelease(code);
  }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using DeviceMemory = Owned<std::byte*, cudaFree>;
using PinnedMemory = Owned<std::byte*, cudaFreeHost>;
using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using GraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// CUDA's current device is per thread, so every entry point of the back end calls this first.
absl::Status UseCard(int index);

absl::StatusOr<DeviceMemory> AllocateDevice(int64_t bytes);
absl::StatusOr<PinnedMemory> AllocatePinned(int64_t bytes);
absl::StatusOr<Stream> CreateStream();
// A thread that waits for the event sleeps instead of spinning.
absl::StatusOr<Event> CreateEvent();

// Copies in the stream's order, and waits until that is done.
absl::Status CopyAndWait(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind,
                         cudaStream_t stream);

// Captures the work that `enqueue` puts in the stream as a graph, without running it.
absl::StatusOr<GraphExec> Capture(cudaStream_t stream,
                                  const std::function<absl::Status()>& enqueue);

class DeviceBuffer final : public Buffer {
 public:
  static absl::StatusOr<std::unique_ptr<Buffer>> Create(const Description& description);

  // `memory` may point into an allocation that it shares with other buffers.
  DeviceBuffer(const Description& description, std::shared_ptr<std::byte> memory)
      : Buffer(description), memory_(std::move(memory)) {}

  std::byte* data() const { return memory_.get(); }
  // Whether this buffer starts where `previous` ends, in the same allocation.
  bool Follows(const DeviceBuffer& previous) const;

 private:
  std::shared_ptr<std::byte> memory_;
};

template <typename T = std::byte>
T* AddressOf(const Binding& binding) {
  void* address = static_cast<const DeviceBuffer*>(binding.buffer)->data() + binding.offset;
  return static_cast<T*>(address);
}

}  // namespace reprise::cuda
