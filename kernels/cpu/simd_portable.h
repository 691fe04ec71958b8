// The primitives of simd.h in the compiler's own 128-bit vectors, which become SSE2 or NEON.
#pragma once

#ifdef __aarch64__
#include <arm_neon.h>
#else
#include <emmintrin.h>
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/encodings/float16.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

inline constexpr int kLanes = 4;
using Vec = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Shorts = uint16_t __attribute__((vector_size(16)));
using HalfShorts = int16_t __attribute__((vector_size(8)));

#ifdef __aarch64__
inline constexpr int kRegisters = 32;
inline Vec MulAdd(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }

// Multiplies signed 16-bit integers, and adds each adjacent pair of products to a 32-bit sum.
inline Ints DotShortPairs(Ints a, Ints b, Ints sums) {
  const int16x8_t x = vreinterpretq_s16_s32(a), y = vreinterpretq_s16_s32(b);
  return sums + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}
#else
inline constexpr int kRegisters = 16;
inline Vec MulAdd(Vec a, Vec b, Vec c) { return a * b + c; }

inline Ints DotShortPairs(Ints a, Ints b, Ints sums) {
  return sums + reinterpret_cast<Ints>(
                    _mm_madd_epi16(reinterpret_cast<__m128i>(a), reinterpret_cast<__m128i>(b)));
}
#endif

inline Vec Splat(float value) { return Vec{value, value, value, value}; }
inline Vec MulAddInPlace(Vec a, Vec b, Vec c) { return MulAdd(a, b, c); }
template <typename Vector>
Vector InOrder(Vector values) {
  return values;
}
inline bool AnyAtLeast(Vec a, Vec b) {
  const Ints hit = a >= b;
  return (hit[0] | hit[1] | hit[2] | hit[3]) != 0;
}

#ifdef __aarch64__
inline Vec LoadF16(const std::byte* from) {
  return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(reinterpret_cast<const uint8_t*>(from))));
}

inline void StoreF16(Vec values, std::byte* to) {
  vst1_u8(reinterpret_cast<uint8_t*>(to), vreinterpret_u8_f16(vcvt_f16_f32(values)));
}
#else
// F16ToFloat, a vector at a time.
inline Vec LoadF16(const std::byte* from) {
  HalfShorts halves;
  std::memcpy(&halves, from, sizeof(halves));
  const Ints bits = __builtin_convertvector(halves, Ints);
  const Ints magnitude = (bits & 0x7fff) << 13;
  const Vec scaled = reinterpret_cast<Vec>(magnitude) * 0x1p112F;
  const Ints not_finite = (magnitude >= (0x7c00 << 13)) & 0x7f800000;
  return reinterpret_cast<Vec>(reinterpret_cast<Ints>(scaled) | not_finite | (bits & INT32_MIN));
}

inline void StoreF16(Vec values, std::byte* to) {
  uint16_t halves[kLanes];
  for (int i = 0; i < kLanes; ++i) halves[i] = FloatToF16(values[i]);
  std::memcpy(to, halves, sizeof(halves));
}
#endif

// Loads that widen kLanes integers.
inline Ints LoadUint16(const std::byte* from) {
  uint16_t __attribute__((vector_size(8))) shorts;
  std::memcpy(&shorts, from, sizeof(shorts));
  return __builtin_convertvector(shorts, Ints);
}
inline HalfShorts LoadInt8(const std::byte* from) {
  using Signed = int8_t __attribute__((vector_size(8)));
  uint32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  const auto b = reinterpret_cast<Signed>(uint64_t{word});
  return reinterpret_cast<HalfShorts>(__builtin_shufflevector(b, b, 0, 0, 1, 1, 2, 2, 3, 3)) >> 8;
}
inline Ints LoadUint8(const std::byte* from) {
  return __builtin_convertvector(LoadInt8(from), Ints) & 0xff;
}

// Multiplies the bytes of `codes`, all below 128, with signed bytes of `values`, and adds each
// adjacent pair of products to a 16-bit sum.
inline Shorts DotBytePairs(Ints codes, Ints values, Shorts sums) {
  using Signed = int16_t __attribute__((vector_size(16)));
  const auto a = reinterpret_cast<Signed>(codes), b = reinterpret_cast<Signed>(values);
  return sums + reinterpret_cast<Shorts>((a & 0xff) * (b << 8 >> 8) + (a >> 8) * (b >> 8));
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
