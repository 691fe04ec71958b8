// Activations as 8-bit integers, which is how they meet quantised weights.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/rowwise.h"
#include "kernels/cpu/simd.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// A lane takes four values at a time: a quad.
inline constexpr int kRunQuads = kRunValues / 4;
inline constexpr int kLargestInteger = 127;

// A prepared row is a list of these.
struct [[gnu::may_alias]] IntegerRun {
  int8_t values[kRunValues];
  float scale;
  // Of `values`, for the weights' offsets. A value that is not finite makes its sums NaN.
  float sum, half_sums[2];
};

inline void PrepareIntegers(const float* x, int64_t width, Norm norm, float* out) {
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  constexpr int kVectors = kRunValues / kLanes;
  // Beside 1.5 * 2^23 a float has no fraction, and its low byte is that of the integer.
  constexpr float kRounder = 0x1.8p23F;
  const NormalizedRun row(x, width, norm);
  auto* run = reinterpret_cast<IntegerRun*>(out);
  for (int64_t first = 0; first < width; first += kRunValues, ++run) {
    Vec values[kVectors];
    Vec magnitudes = Splat(0x1p-100F);  // Keeps the inverse of the scale finite.
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      values[v] = row.At(first + v * kLanes);
      magnitudes = Max(Max(values[v], -values[v]), magnitudes);
    }
    const float largest = MaxOfLanes(magnitudes);
    Vec sums[2] = {};
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vec rounded = values[v] * (kLargestInteger / largest) + kRounder;
      const Bytes bytes = __builtin_convertvector(reinterpret_cast<Ints>(rounded), Bytes);
      std::memcpy(run->values + v * kLanes, &bytes, kLanes);
      sums[2 * v / kVectors] += rounded - kRounder;
    }
    run->scale = largest / kLargestInteger;
    run->half_sums[0] = SumOfLanes(sums[0]);
    run->half_sums[1] = SumOfLanes(sums[1]);
    run->sum = run->half_sums[0] + run->half_sums[1];
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
