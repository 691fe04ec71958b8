// The sampler's vectorised passes over a whole row of logits. `Kernels` describes each.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

inline float Largest(const float* values, int64_t count) {
  Vec maxima = Splat(values[0]);
  Vec zeros = {};  // Infinity or NaN, times zero, is NaN.
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec some = LoadUpTo(values + i, count - i, values[0]);
    maxima = Max(maxima, some);
    zeros += some * 0;
  }
  return MaxOfLanes(maxima) + SumOfLanes(zeros);
}

inline double Weigh(const float* values, int64_t count, float largest, float temperature,
                    float* weights) {
  // Sums short runs in FP32 and the rest in double, because a long FP32 sum would lose the many
  // small weights that follow a large one.
  constexpr int64_t kRun = 16 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    Vec sums = {};
    for (int64_t i = first; i < std::min(first + kRun, count); i += kLanes) {
      const Vec some = Exp((LoadUpTo(values + i, count - i, -kInfinity) - largest) / temperature);
      StoreUpTo(some, weights + i, count - i);
      sums += some;
    }
    total += SumOfLanes(sums);
  }
  return total;
}

inline int64_t Select(const float* values, Range range, float floor, int32_t* indices) {
  int64_t count = 0;
  for (int64_t first = range.first; first < range.end(); first += kLanes) {
    if (!AnyAtLeast(LoadUpTo(values + first, range.end() - first), Splat(floor))) continue;
    for (int64_t i = first; i < std::min(first + kLanes, range.end()); ++i) {
      indices[count] = static_cast<int32_t>(i);
      count += values[i] >= floor ? 1 : 0;
    }
  }
  return count;
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
