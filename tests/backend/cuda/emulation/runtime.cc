// The stand-in for the CUDA runtime. What it does not emulate is cudaErrorNotSupported.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "engine/base/check.h"
#include "tests/backend/cuda/emulation/machine.h"

using reprise::emulation::GuardedMemory;
using reprise::emulation::Heap;
using reprise::emulation::Machine;
using reprise::emulation::WithMachine;
using reprise::emulation::Work;
using reprise::emulation::WorkList;

struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::weak_ptr<const Work> mark;  // The event's entry in `stream`, until the stream has passed it.
  std::shared_ptr<double> microseconds;  // The device's clock when the stream passed it.
};
struct CUgraph_st {
  WorkList work;
};
struct CUgraphExec_st {
  WorkList work;
};

#define RETURN_IF_FAILED(call)                                                   \
  do {                                                                           \
    if (const cudaError_t error_ = (call); error_ != cudaSuccess) return error_; \
  } while (false)

namespace {

template <typename Body>
cudaError_t CallOnAnyCard(Body body) {
  return WithMachine([&](Machine& machine) -> cudaError_t {
    RETURN_IF_FAILED(machine.PendingError());
    return body(machine);
  });
}

// Wraps every API call that uses the card, except those that free a resource.
template <typename Body>
cudaError_t Call(Body body) {
  return CallOnAnyCard([&](Machine& machine) -> cudaError_t {
    const bool chosen = Machine::current_card == std::ssize(machine.device.other_cards);
    return chosen ? body(machine) : cudaErrorInvalidDevice;
  });
}

template <typename Handle>
cudaError_t Release(Handle* handle) {
  WithMachine([&](Machine& machine) { machine.Destroy(handle); });
  return cudaSuccess;
}

// Enqueues work that does nothing, so that the kernels on either side of it do not overlap.
cudaError_t EnqueueMark(Machine& machine, cudaStream_t stream) {
  return machine.Enqueue(stream, [] {});
}

cudaError_t Synchronize(Machine& machine, cudaStream_t stream) {
  if (!stream->capture) return machine.Drain(stream);
  stream->capture->invalidated = true;
  return cudaErrorStreamCaptureUnsupported;
}

cudaError_t Allocate(Machine& machine, Heap& heap, void** memory, size_t bytes) {
  RETURN_IF_FAILED(machine.RefuseIfThreadCaptures());
  ++machine.counts.allocations;
  ++machine.live_resources;
  *memory = heap.Allocate(bytes);
  return cudaSuccess;
}

// Waits for the whole device first.
cudaError_t Free(Machine& machine, Heap& heap, void* start) {
  RETURN_IF_FAILED(machine.RefuseIfThreadCaptures());
  const GuardedMemory* memory = heap.Find(start, 0);
  if (memory == nullptr || memory->data() != start) return cudaErrorInvalidValue;
  for (cudaStream_t stream : machine.streams) machine.Drain(stream);
  // Aborts, because the destructors that free memory cannot return an error, and no test may
  // overlook an overrun.
  REPRISE_CHECK(!memory->Overrun());
  heap.Free(*memory);
  --machine.live_resources;
  return cudaSuccess;
}

cudaError_t CopyOnDevice(Machine& machine, void* to, const void* from, size_t bytes,
                         cudaStream_t stream) {
  if (machine.device_memory.Find(to, bytes) == nullptr ||
      machine.device_memory.Find(from, bytes) == nullptr) {
    return cudaErrorInvalidValue;
  }
  return machine.Enqueue(stream, [&machine, to, from, bytes] {
    std::memcpy(to, from, bytes);
    machine.microseconds += 2 * bytes / machine.device.bytes_per_microsecond;
  });
}

cudaError_t CheckLaunch(Machine& machine, const cudaLaunchConfig_t& config, const void* kernel) {
  constexpr size_t kSharedBytesWithoutAsking = 48 << 10;
  const auto within = [](const dim3& size, const dim3& limit) {
    return std::min({size.x, size.y, size.z}) > 0 && size.x <= limit.x && size.y <= limit.y &&
           size.z <= limit.z;
  };
  if (!within(config.gridDim, dim3(0x7fffffff, 65535, 65535)) ||
      !within(config.blockDim, dim3(1024, 1024, 64))) {
    return cudaErrorInvalidConfiguration;
  }
  if (config.blockDim.x % reprise::emulation::kLanes != 0 ||
      config.blockDim.y * config.blockDim.z != 1) {
    return cudaErrorNotSupported;
  }
  const auto allowed = machine.allowed_shared_bytes.find(kernel);
  const size_t limit = allowed == machine.allowed_shared_bytes.end()
                           ? kSharedBytesWithoutAsking
                           : std::min(allowed->second, machine.device.architecture.shared_bytes);
  return config.dynamicSmemBytes <= limit ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorInvalidValue:
      return "invalid argument";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidConfiguration:
      return "invalid grid or block";
    case cudaErrorInsufficientDriver:
      return "the driver is too old";
    case cudaErrorNoDevice:
    case cudaErrorInvalidDevice:
      return "no such device";
    case cudaErrorNoKernelImageForDevice:
      return "no kernel image";
    case cudaErrorIllegalState:
      return "not possible in the present state";
    case cudaErrorLaunchFailure:
      return WithMachine([](Machine& machine) { return machine.fault.c_str(); });
    case cudaErrorNotSupported:
      return "not supported";
    case cudaErrorStreamCaptureUnsupported:
      return "not permitted during a capture";
    case cudaErrorStreamCaptureInvalidated:
      return "an earlier error spoiled the capture";
    case cudaErrorStreamCaptureWrongThread:
      return "another thread began the capture";
    case cudaErrorInvalidClusterSize:
      return "the cluster is too large";
    case cudaErrorUnknown:
      break;
  }
  return "injected failure";
}

cudaError_t cudaDriverGetVersion(int* version) {
  return CallOnAnyCard([&](Machine& machine) {
    *version = machine.device.driver_version;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return CallOnAnyCard([&](Machine& machine) {
    *count = 1 + std::ssize(machine.device.other_cards);
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return CallOnAnyCard([&](Machine& machine) {
    std::vector<std::string> names = machine.device.other_cards;
    names.emplace_back("Emulated GPU");
    if (device < 0 || device >= std::ssize(names)) return cudaErrorInvalidDevice;
    const auto [major, minor, shared_bytes] = machine.device.architecture;
    constexpr size_t kSystemSharedBytes = 1024;  // For each block.
    *properties = {.major = major,
                   .minor = minor,
                   .multiProcessorCount = machine.device.multiprocessors,
                   .integrated = machine.device.integrated ? 1 : 0,
                   .l2CacheSize = machine.device.l2_cache_bytes,
                   .totalGlobalMem = static_cast<size_t>(machine.device.memory_bytes),
                   .sharedMemPerBlockOptin = static_cast<size_t>(shared_bytes),
                   .sharedMemPerMultiprocessor = shared_bytes + kSystemSharedBytes};
    names[device].copy(properties->name, sizeof properties->name - 1);
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return CallOnAnyCard([&](Machine& machine) {
    if (device < 0 || device > std::ssize(machine.device.other_cards))
      return cudaErrorInvalidDevice;
    Machine::current_card = device;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return Call([&](Machine& machine) {
    if (flags != cudaStreamNonBlocking) return cudaErrorNotSupported;
    machine.streams.insert(*stream = machine.Create<CUstream_st>());
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Call([&](Machine& machine) { return Synchronize(machine, stream); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return WithMachine([&](Machine& machine) {
    machine.Drain(stream);
    machine.streams.erase(stream);
    machine.Destroy(stream);
    return cudaSuccess;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return Call([&](Machine& machine) {
    *event = machine.Create<CUevent_st>();
    return cudaSuccess;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Call([&](Machine& machine) {
    if (stream->capture) return cudaErrorNotSupported;
    const auto when = std::make_shared<double>();
    RETURN_IF_FAILED(machine.Enqueue(stream, [&machine, when] { *when = machine.microseconds; }));
    *event = {stream, stream->pending.back(), when};
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return Call([&](Machine& machine) {
    RETURN_IF_FAILED(machine.RefuseIfThreadCaptures());
    const std::shared_ptr<const Work> mark = event->mark.lock();
    return mark == nullptr ? cudaSuccess : machine.Drain(event->stream, mark.get());
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return Call([&](Machine& machine) {
    if (!start->mark.expired() || !end->mark.expired()) return cudaErrorIllegalState;
    ++machine.counts.timings;
    *milliseconds = static_cast<float>((*end->microseconds - *start->microseconds) / 1000);
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return Release(event); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return Call([&](Machine& machine) {
    *total = machine.device.memory_bytes;
    *free = *total - machine.device_memory.used_bytes() - machine.device.cached_file_bytes;
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return Call([&](Machine& machine) {
    if (bytes > machine.device.memory_bytes - machine.device_memory.used_bytes()) {
      return cudaErrorMemoryAllocation;
    }
    return Allocate(machine, machine.device_memory, memory, bytes);
  });
}

cudaError_t cudaFree(void* memory) {
  return WithMachine(
      [&](Machine& machine) { return Free(machine, machine.device_memory, memory); });
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  return Call(
      [&](Machine& machine) { return Allocate(machine, machine.pinned_memory, memory, bytes); });
}

cudaError_t cudaFreeHost(void* memory) {
  return WithMachine(
      [&](Machine& machine) { return Free(machine, machine.pinned_memory, memory); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return Call([&](Machine& machine) {
    if (kind == cudaMemcpyDeviceToDevice) return CopyOnDevice(machine, to, from, bytes, stream);
    const bool inward = kind == cudaMemcpyHostToDevice;
    const void* host = inward ? from : to;
    if (bytes == 0) return cudaSuccess;
    if (machine.device_memory.Find(inward ? to : from, bytes) == nullptr ||
        machine.device_memory.Find(host, 1) != nullptr) {
      return cudaErrorInvalidValue;
    }
    ++(inward ? machine.counts.copies_in : machine.counts.copies_out);
    RETURN_IF_FAILED(machine.Enqueue(stream, [=] { std::memcpy(to, from, bytes); }));
    // The call is done with pageable memory by the time it returns.
    const bool pinned = machine.pinned_memory.Find(host, bytes) != nullptr;
    return pinned ? cudaSuccess : Synchronize(machine, stream);
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return Call([&](Machine& machine) {
    if (machine.device_memory.Find(to, bytes) == nullptr) return cudaErrorInvalidValue;
    return machine.Enqueue(stream, [=] { std::memset(to, value, bytes); });
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return Call([&](Machine& machine) {
    if (stream->capture) return cudaErrorIllegalState;
    ++machine.counts.captures;
    stream->capture.emplace();
    stream->ends_with_library_call = false;
    return cudaSuccess;
  });
}

// The capture ends even if the call fails.
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return WithMachine([&](Machine& machine) {
    *graph = nullptr;
    if (!stream->capture) return cudaErrorIllegalState;
    reprise::emulation::Capture capture = *std::exchange(stream->capture, std::nullopt);
    RETURN_IF_FAILED(machine.PendingError());
    if (capture.thread != std::this_thread::get_id()) return cudaErrorStreamCaptureWrongThread;
    if (capture.invalidated) return cudaErrorStreamCaptureInvalidated;
    *graph = machine.Create<CUgraph_st>(std::move(capture.work));
    return cudaSuccess;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return Release(graph); }

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, uint64_t) {
  return Call([&](Machine& machine) {
    *instance = machine.Create<CUgraphExec_st>(graph->work);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t stream) {
  return Call([&](Machine& machine) { return EnqueueMark(machine, stream); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return Call([&](Machine& machine) {
    if (stream->capture) return cudaErrorNotSupported;
    ++machine.counts.graph_launches;
    RETURN_IF_FAILED(EnqueueMark(machine, stream));
    stream->pending.insert(stream->pending.end(), instance->work.begin(), instance->work.end());
    return EnqueueMark(machine, stream);
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) { return Release(instance); }

namespace reprise::emulation {

cudaError_t AllowSharedBytes(const void* kernel, int bytes) {
  return Call([&](Machine& machine) {
    if (bytes > machine.device.architecture.shared_bytes) return cudaErrorInvalidValue;
    machine.allowed_shared_bytes[kernel] = bytes;
    return cudaSuccess;
  });
}

cudaError_t LaunchKernel(const cudaLaunchConfig_t& config, const void* kernel, std::any args,
                         std::function<void()> thread) {
  return Call([&](Machine& machine) {
    RETURN_IF_FAILED(CheckLaunch(machine, config, kernel));
    KernelLaunch launch = {.grid = config.gridDim,
                           .threads = static_cast<int>(config.blockDim.x),
                           .shared_bytes = static_cast<int>(config.dynamicSmemBytes),
                           .args = std::move(args),
                           .thread = std::move(thread)};
    for (const cudaLaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
      if (attribute.id == cudaLaunchAttributeClusterDimension) {
        launch.cluster_blocks = static_cast<int>(attribute.val.clusterDim.x);
      } else {
        launch.overlaps = attribute.val.programmaticStreamSerializationAllowed != 0;
      }
    }
    if (config.numAttrs > 0 && machine.device.architecture.major < 9) return cudaErrorNotSupported;
    if (launch.grid.x % launch.cluster_blocks != 0) return cudaErrorInvalidConfiguration;
    if (launch.cluster_blocks > machine.device.max_cluster_blocks) {
      return cudaErrorInvalidClusterSize;
    }
    if (machine.device.on_launch) machine.device.on_launch(launch);
    RETURN_IF_FAILED(machine.Enqueue(config.stream, std::move(launch)));
    if (!config.stream->capture) ++machine.counts.kernel_launches;
    return cudaSuccess;
  });
}

}  // namespace reprise::emulation
