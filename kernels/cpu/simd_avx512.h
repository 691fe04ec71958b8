// The primitives of simd.h for AVX-512 with BF16 and VNNI.
#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

namespace reprise::cpu::REPRISE_CPU_PATH {

inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;
using Vec = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));
using Shorts = uint16_t __attribute__((vector_size(64)));
using HalfShorts = int16_t __attribute__((vector_size(32)));

// The mask for masked intrinsics, used because GCC 12 warns of an uninitialised value inside the
// unmasked conversions.
inline constexpr __mmask16 kEveryLane = 0xffff;

inline Vec Splat(float value) { return _mm512_set1_ps(value); }
inline Vec MulAdd(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
inline Vec MulAddInPlace(Vec a, Vec b, Vec c) { return MulAdd(a, b, c); }
template <typename Vector>
Vector InOrder(Vector values) {
  return values;
}
inline bool AnyAtLeast(Vec a, Vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ) != 0; }

inline Vec LoadF16(const std::byte* from) {
  return _mm512_maskz_cvtph_ps(kEveryLane,
                               _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
}

inline void StoreF16(Vec values, std::byte* to) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm512_maskz_cvtps_ph(kEveryLane, values, _MM_FROUND_TO_NEAREST_INT));
}

inline Ints LoadUint8(const std::byte* from) {
  return reinterpret_cast<Ints>(_mm512_maskz_cvtepu8_epi32(
      kEveryLane, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}
inline Ints LoadUint16(const std::byte* from) {
  return reinterpret_cast<Ints>(_mm512_maskz_cvtepu16_epi32(
      kEveryLane, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
}
inline HalfShorts LoadInt8(const std::byte* from) {
  return reinterpret_cast<HalfShorts>(
      _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}

#define REPRISE_CPU_HAS_BF16_DOT

// Rounds 32 consecutive values to BF16: a pair in each lane.
inline Vec ToBf16Pairs(Vec first, Vec second) {
  return reinterpret_cast<Vec>(_mm512_cvtne2ps_pbh(second, first));
}

// Adds the two products of each lane's pairs to `sums`. Subnormal numbers count as zero.
inline Vec DotBf16Pairs(Vec a, Vec b, Vec sums) {
  return _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
}

#define REPRISE_CPU_HAS_QUAD_DOT
inline constexpr bool kQuadCodesAreSigned = false;

// Adds the four products of each lane's unsigned `codes` and signed `values` to `sums`.
inline Ints DotQuads(Ints codes, Ints values, Ints sums) {
  return reinterpret_cast<Ints>(_mm512_dpbusd_epi32(reinterpret_cast<__m512i>(sums),
                                                    reinterpret_cast<__m512i>(codes),
                                                    reinterpret_cast<__m512i>(values)));
}

#define REPRISE_CPU_HAS_BYTE_TABLES

// Byte shuffles. Each works on every 16 bytes of a vector separately.
inline Ints LoadTable(const void* table) {
  return reinterpret_cast<Ints>(_mm512_maskz_broadcast_i32x4(
      kEveryLane, _mm_loadu_si128(static_cast<const __m128i*>(table))));
}
inline Ints LookUpBytes(Ints table, Ints indices) {
  return reinterpret_cast<Ints>(
      _mm512_shuffle_epi8(reinterpret_cast<__m512i>(table), reinterpret_cast<__m512i>(indices)));
}
inline Vec InterleaveFirstBytes(Ints a, Ints b) {
  return reinterpret_cast<Vec>(
      _mm512_unpacklo_epi8(reinterpret_cast<__m512i>(a), reinterpret_cast<__m512i>(b)));
}
inline Vec InterleaveLastBytes(Ints a, Ints b) {
  return reinterpret_cast<Vec>(
      _mm512_unpackhi_epi8(reinterpret_cast<__m512i>(a), reinterpret_cast<__m512i>(b)));
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
