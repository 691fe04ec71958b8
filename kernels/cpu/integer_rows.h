// Quantises rows of activations to 8-bit integers, for the matmul with quantised weights.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "kernels/cpu/integer_dots.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/rowwise.h"
#include "kernels/cpu/simd.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// kRunValues quantised activations. A prepared row is an array of IntegerRun.
template <typename Form>
struct [[gnu::may_alias]] IntegerRun {
  static constexpr int kSums = std::max(Form::kOffsets, 1);
  static constexpr int kFloats = Form::kWords + kSums + 3;

  int32_t words[Form::kWords];
  float scale;  // NaN if a value was not finite.
  // Each part's sum of quantised values, times `scale` unless Form::kOffsetsCodes. The weights'
  // offsets multiply these.
  float sums[kSums];
  int32_t starts[2];  // Form::Start for each part: the initial value of its dot product.
};

// Stores the low 8 or 16 bits of each lane, in the order that integer_dots.h describes.
template <typename Value, int... kLane>
void StoreNarrow(Ints integers, int32_t* words, std::integer_sequence<int, kLane...> /*lanes*/) {
  if constexpr (sizeof(Value) == 1) {
    const auto bytes = reinterpret_cast<Bytes>(integers);
    const auto low = __builtin_shufflevector(bytes, bytes, 4 * kLane...);
    std::memcpy(words, &low, sizeof(low));
  } else {
    const auto halves = reinterpret_cast<Shorts>(integers);
    const auto low = __builtin_shufflevector(
        halves, halves, 2 * (kLane / 4 * 4 + kLane % 2 * 2 + kLane / 2 % 2)...);
    std::memcpy(words, &low, sizeof(low));
  }
}

template <typename Form>
void PrepareIntegers(const float* x, int64_t width, Norm norm, float* out) {
  constexpr int kVectors = kRunValues / kLanes;
  // A float near 1.5 * 2^23 has no fraction bits, so adding this number rounds to an integer, and
  // leaves that integer in the sum's low 16 bits.
  constexpr float kRounder = 0x1.8p23F;
  const NormalizedView row(x, width, norm);
  auto* run = reinterpret_cast<IntegerRun<Form>*>(out);
  for (int64_t first = 0; first < width; first += kRunValues, ++run) {
    Vec values[kVectors];
    Vec magnitudes = Splat(0x1p-100F);  // Keeps the inverse of the scale finite.
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      values[v] = row.At(first + v * kLanes);
      magnitudes = Max(Max(values[v], -values[v]), magnitudes);
    }
    const float largest = MaxOfLanes(magnitudes);
    Vec sums[Form::kParts] = {};
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vec rounded = values[v] * (kLargestInteger / largest) + kRounder;
      StoreNarrow<typename Form::Value>(reinterpret_cast<Ints>(rounded),
                                        run->words + v * Form::kWords / kVectors, kEachLane);
      sums[v * Form::kParts / kVectors] += rounded - kRounder;
    }
    float sum = 0, part_sums[Form::kParts];
    REPRISE_UNROLL
    for (int part = 0; part < Form::kParts; ++part) {
      const Vec quad = FoldLanes<Sum, 4>(sums[part]);
      const Ints whole = __builtin_convertvector(quad, Ints);
      run->starts[part] = Form::Start(whole[0] + whole[1], whole[2] + whole[3]);
      part_sums[part] = SumOfLanes(sums[part]);
      sum += part_sums[part];
    }
    run->scale = largest / kLargestInteger + sum * 0;  // A NaN in the sum makes the scale NaN.
    for (int part = 0; part < Form::kOffsets; ++part)
      run->sums[part] = Form::kOffsetsCodes ? part_sums[part] : part_sums[part] * run->scale;
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
