// The kernels of a Gated DeltaNet, as kernels/delta_net.h defines it.
#pragma once

#include <cstdint>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/rowwise.h"
#include "kernels/cpu/simd.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

inline void ConvolveHead(const HeadWindow& window, float length, float* out) {
  Vec squares = {};
  for (int i = 0; i < kDeltaHeadSize; i += kLanes) {
    Vec sum = {};
    REPRISE_UNROLL
    for (int tap = 0; tap < kConvolutionTaps; ++tap) {
      sum =
          MulAdd(Load(window.taps + tap * window.tap_stride + i), Load(window.rows[tap] + i), sum);
    }
    const Vec activated = sum * Sigmoid(sum);
    squares = MulAdd(activated, activated, squares);
    Store(activated, out + i);
  }
  if (length == 0) return;
  Scale(out, length / __builtin_sqrtf(SumOfLanes(squares) + kDeltaEpsilon), kDeltaHeadSize, out);
}

// A column of S depends on no other, so S is taken in bands of columns whose sums fit in registers.
template <int kBandVectors>
void ApplyDeltaRowToBand(const DeltaRow& row, int first, const float* from, float* to, float* out) {
  Vec sums[kBandVectors] = {};
  for (int i = 0; i < kDeltaHeadSize; ++i) {
    const Vec key = Splat(row.key[i]);
    const float* old = from + i * kDeltaHeadSize + first;
    REPRISE_UNROLL
    for (int v = 0; v < kBandVectors; ++v) sums[v] = MulAdd(Load(old + v * kLanes), key, sums[v]);
  }
  Vec deltas[kBandVectors];
  REPRISE_UNROLL
  for (int v = 0; v < kBandVectors; ++v) {
    deltas[v] = (Load(row.value + first + v * kLanes) - sums[v] * row.decay) * row.share;
    sums[v] = Vec{};
  }
  const Vec decay = Splat(row.decay);
  for (int i = 0; i < kDeltaHeadSize; ++i) {
    const Vec key = Splat(row.key[i]);
    const Vec query = Splat(row.query[i]);
    const int start = i * kDeltaHeadSize + first;
    REPRISE_UNROLL
    for (int v = 0; v < kBandVectors; ++v) {
      // This pass finds its band in the cache, so the memory is free to bring the next matrix.
      if (v * kLanes % 16 == 0) __builtin_prefetch(row.next_matrix + start + v * kLanes, 0, 2);
      const Vec updated = MulAdd(deltas[v], key, Load(from + start + v * kLanes) * decay);
      Store(updated, to + start + v * kLanes);
      sums[v] = MulAdd(updated, query, sums[v]);
    }
  }
  REPRISE_UNROLL
  for (int v = 0; v < kBandVectors; ++v) Store(sums[v], out + first + v * kLanes);
}

// Takes the columns from `first` on in the widest bands that fit them.
template <int kBandVectors>
void ApplyDeltaRowFrom(const DeltaRow& row, int first, const float* from, float* to, float* out) {
  constexpr int kColumns = kBandVectors * kLanes;
  for (; first + kColumns <= row.columns.end(); first += kColumns) {
    ApplyDeltaRowToBand<kBandVectors>(row, first, from, to, out);
  }
  if constexpr (kColumns > kDeltaColumns)
    ApplyDeltaRowFrom<kBandVectors / 2>(row, first, from, to, out);
}

inline void ApplyDeltaRow(const DeltaRow& row, const float* from, float* to, float* out) {
  ApplyDeltaRowFrom<kRegisters / 4>(row, static_cast<int>(row.columns.first), from, to, out);
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
