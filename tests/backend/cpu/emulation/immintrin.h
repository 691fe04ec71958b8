// Stands in for the compiler's header, with the intrinsics that kernels/cpu/simd_avx512.h uses
// written lane by lane. The rest of that path is then the real code, on any processor.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <initializer_list>

#include "kernels/encodings/float16.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)

using __m512 = float __attribute__((vector_size(64)));
using __m512i = int32_t __attribute__((vector_size(64)));
using __m512bh = uint16_t __attribute__((vector_size(64)));
using __m256i = uint16_t __attribute__((vector_size(32)));
using __m128i = uint8_t __attribute__((vector_size(16)));
using __mmask16 = uint16_t;

inline constexpr int _CMP_GE_OQ = 0x1d, _MM_FROUND_TO_NEAREST_INT = 0;

// Out of line to keep compiling quick, because the kernels inline hundreds of intrinsics.
template <typename Vector, typename Lane>
[[gnu::noinline]] Vector EachLane(Lane lane) {
  Vector result = {};
  for (size_t i = 0; i < sizeof(result) / sizeof(result[0]); ++i) result[i] = lane(i);
  return result;
}

inline float FlushSubnormal(float value) { return std::abs(value) < 0x1p-126F ? value * 0 : value; }

inline __m512 _mm512_set1_ps(float value) {
  return EachLane<__m512>([=](int) { return value; });
}

inline __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
  return EachLane<__m512>([&](int i) { return std::fma(a[i], b[i], c[i]); });
}

inline __mmask16 _mm512_cmp_ps_mask(__m512 a, __m512 b, int /*greater_or_equal*/) {
  __mmask16 mask = 0;
  for (int i = 0; i < 16; ++i) mask |= (a[i] >= b[i] ? 1 : 0) << i;
  return mask;
}

inline __m256i _mm256_loadu_si256(const void* from) {
  __m256i values;
  std::memcpy(&values, from, sizeof(values));
  return values;
}

inline void _mm256_storeu_si256(void* to, __m256i values) {
  std::memcpy(to, &values, sizeof(values));
}

inline __m512 _mm512_maskz_cvtph_ps(__mmask16 mask, __m256i a) {
  return EachLane<__m512>([&](int i) { return mask >> i & 1 ? reprise::F16ToFloat(a[i]) : 0; });
}

inline __m256i _mm512_maskz_cvtps_ph(__mmask16 mask, __m512 a, int /*to_nearest*/) {
  return EachLane<__m256i>([&](int i) { return mask >> i & 1 ? reprise::FloatToF16(a[i]) : 0; });
}

inline __m512bh _mm512_cvtne2ps_pbh(__m512 high, __m512 low) {
  return EachLane<__m512bh>(
      [&](int i) { return reprise::FloatToBf16(FlushSubnormal(i < 16 ? low[i] : high[i - 16])); });
}

inline __m512 _mm512_dpbf16_ps(__m512 sums, __m512bh a, __m512bh b) {
  return EachLane<__m512>([&](int i) {
    float sum = sums[i];
    for (const int j : {2 * i + 1, 2 * i}) {
      sum = std::fma(FlushSubnormal(reprise::Bf16ToFloat(a[j])),
                     FlushSubnormal(reprise::Bf16ToFloat(b[j])), FlushSubnormal(sum));
    }
    return FlushSubnormal(sum);
  });
}

inline __m512i _mm512_dpbusd_epi32(__m512i sums, __m512i a, __m512i b) {
  return EachLane<__m512i>([&](int i) {
    int32_t sum = sums[i];
    for (int bit = 0; bit < 32; bit += 8) {
      sum += static_cast<uint8_t>(a[i] >> bit) * static_cast<int8_t>(b[i] >> bit);
    }
    return sum;
  });
}

using Bytes512 = uint8_t __attribute__((vector_size(64)));

inline __m128i _mm_loadu_si128(const void* from) {
  __m128i values;
  std::memcpy(&values, from, sizeof(values));
  return values;
}

inline __m512i _mm512_maskz_cvtepu8_epi32(__mmask16 mask, __m128i a) {
  return EachLane<__m512i>([&](int i) { return mask >> i & 1 ? a[i] : 0; });
}

inline __m512i _mm512_maskz_cvtepu16_epi32(__mmask16 mask, __m256i a) {
  return EachLane<__m512i>([&](int i) { return mask >> i & 1 ? a[i] : 0; });
}

inline __m256i _mm256_cvtepi8_epi16(__m128i a) {
  return EachLane<__m256i>([&](int i) { return a[i] < 128 ? a[i] : a[i] | 0xff00; });
}

inline __m512i _mm512_maskz_broadcast_i32x4(__mmask16 mask, __m128i a) {
  return reinterpret_cast<__m512i>(
      EachLane<Bytes512>([&](int i) { return mask >> i / 4 & 1 ? a[i % 16] : 0; }));
}

inline __m512i _mm512_shuffle_epi8(__m512i a, __m512i b) {
  const auto table = reinterpret_cast<Bytes512>(a), indices = reinterpret_cast<Bytes512>(b);
  return reinterpret_cast<__m512i>(EachLane<Bytes512>(
      [&](int i) { return indices[i] >= 128 ? 0 : table[i / 16 * 16 + indices[i] % 16]; }));
}

inline __m512i InterleaveBytesFrom(int first, __m512i a, __m512i b) {
  return reinterpret_cast<__m512i>(EachLane<Bytes512>([&](int i) {
    return reinterpret_cast<Bytes512>(i % 2 == 0 ? a : b)[i / 16 * 16 + first + i % 16 / 2];
  }));
}

inline __m512i _mm512_unpacklo_epi8(__m512i a, __m512i b) { return InterleaveBytesFrom(0, a, b); }
inline __m512i _mm512_unpackhi_epi8(__m512i a, __m512i b) { return InterleaveBytesFrom(8, a, b); }

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
