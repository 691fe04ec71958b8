#include "engine/backend/cuda/card_limits.h"

#include <algorithm>

#include "engine/backend/cuda/trial.h"
#include "engine/base/status.h"
#include "kernels/arithmetic.h"

namespace reprise::cuda {
namespace {

constexpr int kRepeats = 4;

// The microseconds of one run of `enqueue`, out of several in a row.
absl::StatusOr<double> MeanMicroseconds(const Queue& queue, const Enqueue& enqueue) {
  ASSIGN_OR_RETURN(const double microseconds, MicrosecondsOf(queue, [&] {
                     for (int i = 0; i < kRepeats; ++i) RETURN_IF_ERROR(enqueue());
                     return absl::OkStatus();
                   }));
  return microseconds / kRepeats;
}

absl::StatusOr<double> CopyRate(const Queue& queue) {
  const int64_t bytes = std::min<int64_t>(8 * queue.l2_cache_bytes, 256 << 20);
  ASSIGN_OR_RETURN(const DeviceMemory from, AllocateDevice(bytes));
  ASSIGN_OR_RETURN(const DeviceMemory to, AllocateDevice(bytes));
  RETURN_IF_ERROR(Check(cudaMemsetAsync(from.get(), 1, bytes, queue.stream), "filling memory"));
  ASSIGN_OR_RETURN(const double microseconds, MeanMicroseconds(queue, [&] {
                     return Check(cudaMemcpyAsync(to.get(), from.get(), bytes,
                                                  cudaMemcpyDeviceToDevice, queue.stream),
                                  "starting a copy");
                   }));
  return 2 * bytes / microseconds;
}

absl::StatusOr<double> MatrixRate(const Queue& queue, LibraryMatmul& library) {
  // Every size grows with the card, so that the product fills a large one and is quick on a small.
  const int size = RoundUp(32 * queue.multiprocessors, 128);
  const LibraryShape shape = {Encoding::kBf16, size, size, size};
  ASSIGN_OR_RETURN(const auto algorithms, library.Algorithms(shape));
  ASSIGN_OR_RETURN(const DeviceMemory x, AllocateDevice(sizeof(uint16_t) * size * size));
  ASSIGN_OR_RETURN(const DeviceMemory out, AllocateDevice(sizeof(float) * size * size));
  // Zeros would draw less power, and so allow a higher clock than real values do.
  RETURN_IF_ERROR(FillWithProbes(queue, {x.get(), size, shape.type}, size));
  double rate = 0;
  for (const LibraryMatmul::Algorithm& algorithm : algorithms) {
    const auto multiply = [&] {
      return library.Multiply(algorithm, shape, x.get(), x.get(),
                              reinterpret_cast<float*>(out.get()));
    };
    const absl::Status first_run = multiply();
    if (absl::IsUnimplemented(first_run)) continue;
    RETURN_IF_ERROR(first_run);
    ASSIGN_OR_RETURN(const double microseconds, MeanMicroseconds(queue, multiply));
    rate = std::max(rate, 2.0 * size * size * size / microseconds);
  }
  return rate;
}

}  // namespace

absl::StatusOr<CardLimits> MeasureLimits(const Queue& queue, LibraryMatmul& library) {
  CardLimits limits;
  ASSIGN_OR_RETURN(limits.bytes_per_microsecond, CopyRate(queue));
  ASSIGN_OR_RETURN(limits.operations_per_microsecond, MatrixRate(queue, library));
  return limits;
}

}  // namespace reprise::cuda
