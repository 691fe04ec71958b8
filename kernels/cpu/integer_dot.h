// Activations as 8-bit integers, and their exact dot products with the codes of quantised weights.
#pragma once

#include <algorithm>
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

inline Vec ToFloats(Ints values) { return __builtin_convertvector(values, Vec); }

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

inline Ints SplatQuad(const int8_t* values) {
  int32_t quad;
  std::memcpy(&quad, values, sizeof(quad));
  return Ints{} + quad;
}

// Each lane's dot product of kQuads quads of its codes, which have kBits bits, with `values`.
template <int kBits, int kQuads>
[[gnu::always_inline]] inline Ints DotCodes(const Ints* codes, const int8_t* values) {
  Ints sums = {};
#ifdef REPRISE_CPU_HAS_QUAD_DOT
  REPRISE_UNROLL
  for (int q = 0; q < kQuads; ++q) sums = DotQuads(codes[q], SplatQuad(values + 4 * q), sums);
#else
  // Products add up in 16 bits for as long as they must fit. Not even one pair does with 8-bit
  // codes, so those are taken as two digits of 4 bits.
  constexpr int kDigits = kBits == 8 ? 2 : 1;
  constexpr int kLargestPair = 2 * kLargestInteger * ((1 << kBits / kDigits) - 1);
  constexpr int kFit = std::min(kQuads, INT16_MAX / kLargestPair);
  REPRISE_UNROLL
  for (int first = 0; first < kQuads; first += kFit) {
    Shorts pairs[kDigits] = {};
    REPRISE_UNROLL
    for (int q = first; q < first + kFit; ++q) {
      const Ints quad = SplatQuad(values + 4 * q);
      REPRISE_UNROLL
      for (int d = 0; d < kDigits; ++d) {
        pairs[d] =
            DotPairs(kDigits == 1 ? codes[q] : codes[q] >> 4 * d & 0x0f0f0f0f, quad, pairs[d]);
      }
    }
    REPRISE_UNROLL
    for (int d = 0; d < kDigits; ++d) sums += AddPairs(pairs[d]) << 4 * d;
  }
#endif
  return sums;
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
