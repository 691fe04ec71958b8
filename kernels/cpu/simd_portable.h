// The primitives of simd.h in the compiler's own 128-bit vectors, which become SSE2 or NEON.
#pragma once

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/encodings/float16.h"

namespace reprise::cpu::portable {

inline constexpr int kLanes = 4;
using Vec = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Shorts = int16_t __attribute__((vector_size(16)));

#ifdef __aarch64__
inline constexpr int kRegisters = 32;
inline Vec MulAdd(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
#else
inline constexpr int kRegisters = 16;
inline Vec MulAdd(Vec a, Vec b, Vec c) { return a * b + c; }
#endif

inline Vec Splat(float value) { return Vec{value, value, value, value}; }
inline bool AnyAtLeast(Vec a, Vec b) {
  const Ints hit = a >= b;
  return (hit[0] | hit[1] | hit[2] | hit[3]) != 0;
}

// F16ToFloat, a vector at a time.
inline Vec LoadF16(const std::byte* from) {
  using Halves = int16_t __attribute__((vector_size(8)));
  Halves halves;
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

// Adds the two products of each pair of codes, all below 128, with a pair of signed bytes.
inline Shorts DotPairs(Ints codes, Ints values, Shorts sums) {
  const auto a = reinterpret_cast<Shorts>(codes), b = reinterpret_cast<Shorts>(values);
  return sums + (a & 0xff) * (b << 8 >> 8) + (a >> 8) * (b >> 8);
}

inline Ints AddPairs(Shorts values) {
  const auto pairs = reinterpret_cast<Ints>(values);
  return (pairs << 16 >> 16) + (pairs >> 16);
}

}  // namespace reprise::cpu::portable
