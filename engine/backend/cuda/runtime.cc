#include "engine/backend/cuda/runtime.h"

#include <algorithm>
#include <cstdio>

#include "engine/base/status.h"

namespace reprise::cuda {

absl::Status Check(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return absl::OkStatus();
  if (error == cudaErrorNoKernelImageForDevice) {
    return absl::FailedPreconditionError(
        "this build has no code for the card; scripts/build compiles for every card");
  }
  const absl::StatusCode code = error == cudaErrorMemoryAllocation
                                    ? absl::StatusCode::kResourceExhausted
                                    : absl::StatusCode::kInternal;
  return {code, Cat("CUDA failed while ", doing, ": ", cudaGetErrorString(error))};
}

void ReportFailedRelease(int code) {
  std::fprintf(stderr, "CUDA failed while releasing a resource: error %d\n", code);
}

absl::Status UseCard(int index) { return Check(cudaSetDevice(index), "choosing a card"); }

absl::StatusOr<DeviceMemory> AllocateDevice(int64_t bytes) {
  void* memory = nullptr;
  const cudaError_t error = cudaMalloc(&memory, std::max<int64_t>(bytes, 1));
  if (error == cudaErrorMemoryAllocation) cudaGetLastError();  // Some callers go on without.
  RETURN_IF_ERROR(Check(error, Cat("allocating ", bytes, " bytes of device memory")));
  return DeviceMemory(static_cast<std::byte*>(memory));
}

absl::StatusOr<PinnedMemory> AllocatePinned(int64_t bytes) {
  void* memory = nullptr;
  RETURN_IF_ERROR(Check(cudaMallocHost(&memory, std::max<int64_t>(bytes, 1)),
                        Cat("pinning ", bytes, " bytes of host memory")));
  return PinnedMemory(static_cast<std::byte*>(memory));
}

absl::StatusOr<Stream> CreateStream() {
  cudaStream_t stream = nullptr;
  RETURN_IF_ERROR(
      Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream"));
  return Stream(stream);
}

absl::StatusOr<Event> CreateEvent() {
  cudaEvent_t event = nullptr;
  RETURN_IF_ERROR(
      Check(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming),
            "creating an event"));
  return Event(event);
}

absl::Status CopyAndWait(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind,
                         cudaStream_t stream) {
  RETURN_IF_ERROR(Check(cudaMemcpyAsync(to, from, bytes, kind, stream), "starting a copy"));
  return Check(cudaStreamSynchronize(stream), "waiting for a copy");
}

absl::StatusOr<GraphExec> Capture(cudaStream_t stream,
                                  const std::function<absl::Status()>& enqueue) {
  RETURN_IF_ERROR(Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
                        "starting a capture"));
  absl::Status status = enqueue();
  cudaGraph_t graph = nullptr;
  status.Update(Check(cudaStreamEndCapture(stream, &graph), "ending a capture"));
  const Owned<cudaGraph_t, cudaGraphDestroy> graph_owner(graph);
  RETURN_IF_ERROR(status);
  cudaGraphExec_t instance = nullptr;
  RETURN_IF_ERROR(Check(cudaGraphInstantiate(&instance, graph, 0), "instantiating a graph"));
  GraphExec owner(instance);
  RETURN_IF_ERROR(Check(cudaGraphUpload(instance, stream), "uploading a graph"));
  return owner;
}

absl::StatusOr<std::unique_ptr<Buffer>> DeviceBuffer::Create(const Description& description) {
  ASSIGN_OR_RETURN(DeviceMemory memory, AllocateDevice(description.bytes));
  return std::make_unique<DeviceBuffer>(description, std::move(memory));
}

bool DeviceBuffer::Follows(const DeviceBuffer& previous) const {
  const bool shares_allocation =
      !memory_.owner_before(previous.memory_) && !previous.memory_.owner_before(memory_);
  return shares_allocation && data() == previous.data() + previous.description().bytes;
}

}  // namespace reprise::cuda
