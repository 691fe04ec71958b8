// The FP32 dot product of the reference back end and the error model.
#pragma once

#include <cstddef>
#include <numeric>
#include <span>

namespace reprise::reference {

// Keeps eight running sums, because a single one would be less exact and several times slower.
inline float Dot(std::span<const float> a, std::span<const float> b) {
  constexpr size_t kSums = 8;
  float sums[kSums] = {};
  const size_t whole = a.size() / kSums * kSums;
  for (size_t i = 0; i < whole; i += kSums) {
#pragma GCC unroll 8
    for (size_t j = 0; j < kSums; ++j) sums[j] += a[i + j] * b[i + j];
  }
  float sum = std::accumulate(sums, sums + kSums, 0.0F);
  for (size_t i = whole; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

}  // namespace reprise::reference
