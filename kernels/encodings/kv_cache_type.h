// The number formats of the KV cache. Plain data and constexpr functions, so that device code can
// include it.
//
// In an FP8 cache, a token's key for one head is E4M3 codes and one scale, and so is its value:
//   code = FloatToE4m3(number / scale), where scale = Fp8CacheScale(the largest magnitude).
// A scale depends on no other token, so batching cannot change a bit. It is a power of two, and its
// range is such that scale * code is always exact in F16. Attention thus widens the codes as it
// loads them, and gives the bits that it would give with an F16 cache of the rounded numbers.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/encodings/float8.h"

namespace reprise {

enum class KvCacheType { kF16, kFp8 };

constexpr const char* KvCacheTypeName(KvCacheType type) {
  return type == KvCacheType::kFp8 ? "fp8" : "f16";
}

// The size of one head's key, or its value, for one token. A scale is stored as an F16.
constexpr int64_t KvHeadBytes(KvCacheType type, int64_t head_size) {
  return type == KvCacheType::kFp8 ? head_size + 2 : 2 * head_size;
}

// The smallest power of two, from 2^-14 to 2^7, with which `largest` does not saturate. If any of
// the numbers is NaN, `largest` must be NaN. The scale, and so the whole key or value, is then NaN.
constexpr float Fp8CacheScale(float largest) {
  const auto bits = std::bit_cast<uint32_t>(largest);
  if (bits > 0x7f800000) return largest;
  // kLargestE4m3 is 1.75 * 2^8, and a mantissa above 1.75 carries into the exponent.
  const int exponent = static_cast<int>((bits + 0x1fffff) >> 23) - 127 - 8;
  return std::bit_cast<float>((std::clamp(exponent, -14, 7) + 127) << 23);
}

// What attention reads back after `number` was stored with this scale.
constexpr float RoundForFp8Cache(float number, float scale) {
  return E4m3ToFloat(FloatToE4m3(number / scale)) * scale;
}

}  // namespace reprise
