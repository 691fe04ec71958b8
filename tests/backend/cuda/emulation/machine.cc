#include "tests/backend/cuda/emulation/machine.h"

#include <algorithm>
#include <utility>

namespace reprise::emulation {

Machine& TheMachine() {
  static auto* const machine = new Machine;  // Outlives every static owner of a handle.
  return *machine;
}

cudaError_t Machine::PendingError() {
  if (device.init_error != cudaSuccess) return device.init_error;
  if (!fault.empty()) return cudaErrorLaunchFailure;
  if (calls_before_failure && (*calls_before_failure)-- == 0) {
    calls_before_failure.reset();
    return cudaErrorUnknown;
  }
  return cudaSuccess;
}

cudaError_t Machine::Enqueue(cudaStream_t stream, Work work) {
  if (!streams.contains(stream)) return cudaErrorInvalidValue;
  // What a card makes of this is not documented.
  const auto* launch = std::get_if<KernelLaunch>(&work);
  if (std::exchange(stream->ends_with_library_call, false) && launch && launch->overlaps) {
    return cudaErrorNotSupported;
  }
  auto shared = std::make_shared<const Work>(std::move(work));
  if (!stream->capture) {
    stream->pending.push_back(std::move(shared));
    return cudaSuccess;
  }
  stream->capture->work.push_back(std::move(shared));
  return stream->capture->invalidated ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t Machine::Drain(cudaStream_t stream, const Work* last) {
  auto& pending = stream->pending;
  auto end = std::ranges::find(pending, last, &std::shared_ptr<const Work>::get);
  if (end != pending.end()) ++end;
  const WorkList due(pending.begin(), end);
  pending.erase(pending.begin(), end);

  for (auto next = due.begin(); next != due.end() && fault.empty();) {
    if (const auto* other = std::get_if<std::function<void()>>(next->get())) {
      (*other)();
      ++next;
    }
    std::vector<const KernelLaunch*> kernels;
    for (; next != due.end() && std::holds_alternative<KernelLaunch>(**next); ++next) {
      microseconds += kernels.emplace_back(&std::get<KernelLaunch>(**next))->microseconds;
    }
    fault = std::string(runner.Run(kernels).message());
  }
  return fault.empty() ? cudaSuccess : cudaErrorLaunchFailure;
}

cudaError_t Machine::RefuseIfThreadCaptures() {
  for (cudaStream_t stream : streams) {
    if (!stream->capture || stream->capture->thread != std::this_thread::get_id()) continue;
    stream->capture->invalidated = true;
    return cudaErrorStreamCaptureUnsupported;
  }
  return cudaSuccess;
}

void InstallDevice(const Device& device) {
  WithMachine([&](Machine& machine) {
    machine.device = device;
    Machine::current_card = 0;
    machine.counts = {};
    machine.calls_before_failure.reset();
    machine.fault.clear();
    machine.runner.Seed(device.seed);
  });
}

Counts TakeCounts() {
  return WithMachine([](Machine& machine) { return std::exchange(machine.counts, {}); });
}

int64_t LiveResources() {
  return WithMachine([](Machine& machine) { return machine.live_resources; });
}

void FailAfterCalls(int64_t calls) {
  WithMachine([&](Machine& machine) { machine.calls_before_failure = calls; });
}

bool FailureIsPending() {
  return WithMachine([](Machine& machine) { return machine.calls_before_failure.has_value(); });
}

}  // namespace reprise::emulation
