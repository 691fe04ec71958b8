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
  if constexpr (sizeof(Value) == 1 && kIsAvx512) {
    // AVX-512 has instructions that narrow, which GCC finds only when it halves twice.
    using Narrow = int8_t __attribute__((vector_size(kLanes)));
    const Narrow low =
        __builtin_convertvector(__builtin_convertvector(integers, HalfShorts), Narrow);
    std::memcpy(words, &low, sizeof(low));
  } else if constexpr (sizeof(Value) == 1) {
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

// Keeps the first two of every four lanes, and clears the others.
template <int... kLane>
Vec FirstPairs(Vec values, std::integer_sequence<int, kLane...> /*lanes*/) {
  return Ints{(kLane % 4)...} < 2 ? values : Vec{};
}

// Quantises up to kLanes runs of `row`. They are taken together so that what is computed once for a
// run, such as its scale, takes one lane of a vector.
template <typename Form>
[[gnu::always_inline]] inline void QuantizeRuns(const NormalizedView& row, Range runs,
                                                IntegerRun<Form>* out) {
  constexpr int kVectors = kRunValues / kLanes;
  // A float near 1.5 * 2^23 has no fraction bits, so adding this number rounds to an integer, and
  // leaves that integer in the sum's low 16 bits.
  constexpr float kRounder = 0x1.8p23F;
  Vec values[kLanes][kVectors], magnitudes[kLanes], sums[Form::kParts][kLanes];
  for (int64_t run = runs.count; run < kLanes; ++run) {
    magnitudes[run] = Splat(1);
    for (auto& of_part : sums) of_part[run] = Vec{};
  }
  for (int64_t run = 0; run < runs.count; ++run) {
    Vec largest = Splat(0x1p-100F);  // Keeps the inverse of the scale finite.
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vec value = values[run][v] = row.At((runs.first + run) * kRunValues + v * kLanes);
      largest = Max(Max(value, -value), largest);
    }
    magnitudes[run] = largest;
  }
  const Vec largest = FoldEach<Max>(magnitudes);
  const Vec inverse_scales = kLargestInteger / largest;
  for (int64_t run = 0; run < runs.count; ++run) {
    Vec of_run[Form::kParts] = {};
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vec rounded = values[run][v] * inverse_scales[run] + kRounder;
      StoreNarrow<typename Form::Value>(reinterpret_cast<Ints>(rounded),
                                        out[run].words + v * Form::kWords / kVectors, kEachLane);
      of_run[v * Form::kParts / kVectors] += rounded - kRounder;
    }
    REPRISE_UNROLL
    for (int part = 0; part < Form::kParts; ++part) sums[part][run] = of_run[part];
  }
  Vec scales = largest / kLargestInteger, totals[Form::kParts];
  Ints starts[Form::kParts];
  REPRISE_UNROLL
  for (int part = 0; part < Form::kParts; ++part) {
    Vec first_pairs[kLanes];
    REPRISE_UNROLL
    for (int run = 0; run < kLanes; ++run)
      first_pairs[run] = FirstPairs(sums[part][run], kEachLane);
    totals[part] = FoldEach<Sum>(sums[part]);
    starts[part] = Form::Start(__builtin_convertvector(totals[part], Ints),
                               __builtin_convertvector(FoldEach<Sum>(first_pairs), Ints));
    scales += totals[part] * 0;  // A NaN in a sum makes the scale NaN.
  }
  for (int part = 0; part < Form::kOffsets && !Form::kOffsetsCodes; ++part) totals[part] *= scales;
  for (int64_t run = 0; run < runs.count; ++run) {
    out[run].scale = scales[run];
    for (int part = 0; part < Form::kParts; ++part) out[run].starts[part] = starts[part][run];
    for (int part = 0; part < Form::kOffsets; ++part) out[run].sums[part] = totals[part][run];
  }
}

template <typename Form>
void PrepareIntegers(const float* x, int64_t width, Norm norm, Range runs, float* out) {
  const NormalizedView row(x, width, norm);
  for (int64_t first = runs.first; first < runs.end(); first += kLanes) {
    QuantizeRuns(row, {first, std::min<int64_t>(kLanes, runs.end() - first)},
                 reinterpret_cast<IntegerRun<Form>*>(out) + first);
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
