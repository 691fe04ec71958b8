#include "engine/backend/cuda/trial.h"

#include <algorithm>
#include <cmath>

#include "engine/base/status.h"

namespace reprise::cuda {

absl::StatusOr<uint64_t> DigestOf(const Queue& queue, std::span<const OutputRows> results, int rows,
                                  const Enqueue& enqueue) {
  // Fill with NaN, so that an earlier candidate's results cannot pass for this one's.
  for (const OutputRows& result : results) RETURN_IF_ERROR(FillRows(queue, result, rows, 0xff));
  uint64_t digest = 0;
  ASSIGN_OR_RETURN(const DeviceMemory sum, AllocateDevice(sizeof digest));
  RETURN_IF_ERROR(Check(cudaMemsetAsync(sum.get(), 0, sizeof digest, queue.stream), "clearing"));
  if (const absl::Status launch = enqueue(); !launch.ok()) {
    // If the launch is refused but the card still works, only this candidate is ruled out.
    cudaGetLastError();
    RETURN_IF_ERROR(Check(cudaStreamSynchronize(queue.stream), "running a trial"));
    return absl::UnimplementedError(launch.message());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const DigestArgs args = {.values = static_cast<const uint32_t*>(results[i].data),
                             .count = int64_t{rows} * results[i].width,
                             .salt = MixBits(i),
                             .digest = reinterpret_cast<uint64_t*>(sum.get())};
    RETURN_IF_ERROR(Launched(AddDigest(queue.WithoutOverlap(), args)));
  }
  RETURN_IF_ERROR(
      CopyAndWait(&digest, sum.get(), sizeof digest, cudaMemcpyDeviceToHost, queue.stream));
  return digest;
}

absl::StatusOr<double> MicrosecondsOf(const Queue& queue, const Enqueue& enqueue) {
  constexpr std::string_view kDoing = "timing a graph";
  ASSIGN_OR_RETURN(const GraphExec graph, Capture(queue.stream, enqueue));
  Event ends[kTimingRuns];
  for (Event& end : ends) {
    cudaEvent_t event = nullptr;
    RETURN_IF_ERROR(Check(cudaEventCreateWithFlags(&event, cudaEventDefault), kDoing));
    end.reset(event);
    RETURN_IF_ERROR(Check(cudaGraphLaunch(graph.get(), queue.stream), kDoing));
    RETURN_IF_ERROR(Check(cudaEventRecord(event, queue.stream), kDoing));
  }
  RETURN_IF_ERROR(Check(cudaEventSynchronize(ends[1].get()), kDoing));
  float milliseconds = 0;
  RETURN_IF_ERROR(Check(cudaEventElapsedTime(&milliseconds, ends[0].get(), ends[1].get()), kDoing));
  return 1000.0 * milliseconds;
}

size_t UsesToTime(const Queue& queue, const Work& work, size_t uses) {
  const auto wanted = static_cast<size_t>(std::ceil(4.0 * queue.l2_cache_bytes / work.bytes));
  return std::min(uses, std::max<size_t>(wanted, 2));
}

absl::StatusOr<DeviceMemory> StepOfRows(const Queue& queue, int rows) {
  DeviceStep counts = {};
  counts.rows.count = counts.outputs.count = rows;
  ASSIGN_OR_RETURN(DeviceMemory step, AllocateDevice(sizeof counts));
  RETURN_IF_ERROR(
      CopyAndWait(step.get(), &counts, sizeof counts, cudaMemcpyHostToDevice, queue.stream));
  return step;
}

absl::Status FillRows(const Queue& queue, const OutputRows& out, int rows, int byte) {
  return Check(cudaMemsetAsync(out.data, byte, sizeof(float) * rows * out.width, queue.stream),
               "filling a trial's rows");
}

absl::Status FillWithProbes(const Queue& queue, const OutputRows& out, int rows) {
  return Launched(
      MakeProbeRows(queue.WithoutOverlap(), {.weight_rows = 1, .rows = rows, .out = out}));
}

}  // namespace reprise::cuda
