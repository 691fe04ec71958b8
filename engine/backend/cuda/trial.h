// What every trial of a job's candidates needs: to hash their results, and to time them.
#pragma once

#include <functional>
#include <span>

#include "absl/status/statusor.h"
#include "engine/backend/cuda/launch_context.h"
#include "engine/backend/kernel_report.h"

namespace reprise::cuda {

// Enqueues a candidate's work.
using Enqueue = std::function<absl::Status()>;

// Runs the work, and hashes the first `rows` rows of its results. They must be FP32, where any
// change in the order of additions shows. UNIMPLEMENTED if the card refuses the work.
absl::StatusOr<uint64_t> DigestOf(const Queue& queue, std::span<const OutputRows> results, int rows,
                                  const Enqueue& enqueue);

// Runs the work this many times as a graph, and gives the microseconds of the last run. The first
// keeps the card busy while the host enqueues the second.
inline constexpr int kTimingRuns = 2;
absl::StatusOr<double> MicrosecondsOf(const Queue& queue, const Enqueue& enqueue);

// How many of a matmul's `uses` to time in a row, so that each one's weights have left the L2 cache
// before they are used again.
size_t UsesToTime(const Queue& queue, const Work& work, size_t uses);

// A DeviceStep with only its counts of rows and outputs, which is all that a matmul reads of it.
absl::StatusOr<DeviceMemory> StepOfRows(const Queue& queue, int rows);

// Sets every byte of `rows` rows of FP32.
absl::Status FillRows(const Queue& queue, const OutputRows& out, int rows, int byte);
// Fills `rows` rows with fixed values whose magnitudes differ widely, up to 64.
absl::Status FillWithProbes(const Queue& queue, const OutputRows& out, int rows);

}  // namespace reprise::cuda
