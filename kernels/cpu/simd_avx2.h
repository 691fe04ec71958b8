// The primitives of simd.h for AVX2 with FMA and F16C.
#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

namespace reprise::cpu::avx2 {

inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;
using Vec = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Shorts = uint16_t __attribute__((vector_size(32)));
using HalfShorts = int16_t __attribute__((vector_size(16)));

inline Vec Splat(float value) { return _mm256_set1_ps(value); }
inline Vec MulAdd(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
// MulAdd that accumulates in the register of `c`. With the intrinsic, GCC moves accumulators
// between registers, and a full tile then spills to the stack.
inline Vec MulAddInPlace(Vec a, Vec b, Vec c) {
  asm("vfmadd231ps %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
  return c;
}
// A scheduling barrier: keeps the compiler from postponing the computation of `values`.
template <typename Vector>
Vector InOrder(Vector values) {
  asm volatile("" : "+x"(values));
  return values;
}
inline bool AnyAtLeast(Vec a, Vec b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ)) != 0;
}

inline Vec LoadF16(const std::byte* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}

inline void StoreF16(Vec values, std::byte* to) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

// Loads that widen kLanes integers. GCC would compile __builtin_convertvector lane by lane.
inline Ints LoadUint8(const std::byte* from) {
  return reinterpret_cast<Ints>(
      _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
}
inline Ints LoadUint16(const std::byte* from) {
  return reinterpret_cast<Ints>(
      _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}
inline HalfShorts LoadInt8(const std::byte* from) {
  return reinterpret_cast<HalfShorts>(
      _mm_cvtepi8_epi16(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
}

// Multiplies unsigned bytes of `codes` with signed bytes of `values`, and adds each adjacent pair
// of products to a 16-bit sum. A pair's total must fit in 16 bits. Without the asm, GCC would
// postpone the additions, and spill the products.
inline Shorts DotBytePairs(Ints codes, Ints values, Shorts sums) {
  sums += reinterpret_cast<Shorts>(
      _mm256_maddubs_epi16(reinterpret_cast<__m256i>(codes), reinterpret_cast<__m256i>(values)));
  asm("" : "+x"(sums));
  return sums;
}

// Multiplies signed 16-bit integers, and adds each adjacent pair of products to a 32-bit sum.
inline Ints DotShortPairs(Ints a, Ints b, Ints sums) {
  sums += reinterpret_cast<Ints>(
      _mm256_madd_epi16(reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b)));
  asm("" : "+x"(sums));
  return sums;
}

#define REPRISE_CPU_HAS_BYTE_TABLES

// Byte shuffles. Each works on every 16 bytes of a vector separately.
inline Ints LoadTable(const void* table) {
  return reinterpret_cast<Ints>(
      _mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(table))));
}
inline Ints LookUpBytes(Ints table, Ints indices) {
  return reinterpret_cast<Ints>(
      _mm256_shuffle_epi8(reinterpret_cast<__m256i>(table), reinterpret_cast<__m256i>(indices)));
}
inline Vec InterleaveFirstBytes(Ints a, Ints b) {
  return reinterpret_cast<Vec>(
      _mm256_unpacklo_epi8(reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b)));
}
inline Vec InterleaveLastBytes(Ints a, Ints b) {
  return reinterpret_cast<Vec>(
      _mm256_unpackhi_epi8(reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b)));
}

}  // namespace reprise::cpu::avx2
