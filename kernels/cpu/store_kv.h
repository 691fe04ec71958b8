// Rounds a token's key and value for the KV cache, and stores them as kv_layout.h describes.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/fp8.h"
#include "kernels/cpu/kv_layout.h"
#include "kernels/cpu/simd.h"
#include "kernels/encodings/float16.h"
#include "kernels/encodings/kv_cache_type.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

struct RoundToF16 {
  static constexpr int kBytes = 2;

  // NaN stays NaN.
  void operator()(Vec x, std::byte* to) const {
    StoreF16(Min(Splat(kLargestF16), Max(Splat(-kLargestF16), x)), to);
  }
};

struct RoundToFp8 {
  static constexpr int kBytes = 1;

  void operator()(Vec x, std::byte* to) const {
    using Codes = uint8_t __attribute__((vector_size(kLanes)));
    const Codes codes = __builtin_convertvector(RoundToE4m3(x * inverse_scale), Codes);
    std::memcpy(to, &codes, sizeof(codes));
  }

  float inverse_scale;  // Exact, because a scale is a power of two.
};

// Finds the scale of a key or a value, and stores it at `to`.
inline RoundToFp8 StoreFp8Scale(const float* x, int64_t size, std::byte* to) {
  // As integers, magnitudes keep their order, and NaN is the largest.
  Ints maxima = {};
  for (int64_t i = 0; i < size; i += kLanes) {
    const Ints magnitudes = reinterpret_cast<Ints>(LoadUpTo(x + i, size - i)) & INT32_MAX;
    maxima = magnitudes > maxima ? magnitudes : maxima;
  }
  int32_t largest = 0;
  for (int lane = 0; lane < kLanes; ++lane)
    largest = maxima[lane] > largest ? maxima[lane] : largest;
  const float scale = Fp8CacheScale(std::bit_cast<float>(largest));
  std::byte halves[kLanes * kKvScaleBytes];
  StoreF16(Splat(scale), halves);
  std::memcpy(to, halves, kKvScaleBytes);
  return {1 / scale};
}

template <typename Round>
void StoreRounded(const float* key, Round round_key, const float* value, Round round_value,
                  KvLayout layout, int slot, std::byte* head) {
  constexpr int64_t kBytes = Round::kBytes, kStepBytes = kPanelRows * kBytes;
  std::byte* keys = head + slot * kBytes;
  std::byte* values = head + layout.values_at() + slot * kStepBytes;
  for (int64_t i = 0; i < layout.head_size; i += kLanes) {
    const int64_t left = layout.head_size - i;
    std::byte rounded[kLanes * kBytes];
    round_key(LoadUpTo(key + i, left), rounded);
    REPRISE_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < left) std::memcpy(keys + (i + lane) * kStepBytes, rounded + lane * kBytes, kBytes);
    }
    round_value(LoadUpTo(value + i, left),
                values + i / kPanelRows * kKvPageTokens * kStepBytes + i % kPanelRows * kBytes);
  }
}

inline void StoreKv(const float* key, const float* value, KvLayout layout, int slot,
                    std::byte* head) {
  if (!layout.is_fp8()) return StoreRounded(key, RoundToF16{}, value, {}, layout, slot, head);
  std::byte* scales = head + slot * kKvScaleBytes;
  StoreRounded(key, StoreFp8Scale(key, layout.head_size, scales + layout.key_scales_at()), value,
               StoreFp8Scale(value, layout.head_size, scales + layout.value_scales_at()), layout,
               slot, head);
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
