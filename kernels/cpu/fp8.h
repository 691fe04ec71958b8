// The conversions of kernels/encodings/float8.h, a vector at a time. Weights never become subnormal
// FP32 or BF16 numbers: some processors are slow with those, and BF16 dot products flush them.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/simd.h"
#include "kernels/encodings/float8.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// FloatToE4m3 of each lane.
inline Ints RoundToE4m3(Vec values) {
  constexpr auto kLargest = std::bit_cast<int32_t>(kLargestE4m3);
  const auto bits = reinterpret_cast<Ints>(values);
  const Ints unlimited = bits & INT32_MAX;
  const Ints magnitude = unlimited < kLargest ? unlimited : kLargest;
  const Ints subnormal = reinterpret_cast<Ints>(reinterpret_cast<Vec>(magnitude) + 0x1p14F) & 15;
  const Ints normal = (magnitude - 0x3c000000 + 0x7ffff + (magnitude >> 20 & 1)) >> 20;
  return (bits >> 24 & 0x80) | (reinterpret_cast<Vec>(magnitude) < 0x1p-6F ? subnormal : normal);
}

// What the results of LoadE4m3 must be multiplied by.
inline constexpr float kLoadedE4m3Factor = 256;

// Widens kLanes codes, by way of F16.
[[gnu::always_inline]] inline Vec LoadE4m3(const std::byte* from) {
  const HalfShorts halves = LoadInt8(from) << 7 & ~0x4000;
  return LoadF16(reinterpret_cast<const std::byte*>(&halves));
}

// WidenToBf16 turns a vector of codes into two vectors of BF16 numbers. The first takes the first 8
// of every 16 codes, and the second the others. A normal code's exponent and mantissa only move,
// and 120 is added to the exponent.
#ifdef REPRISE_CPU_HAS_BYTE_TABLES

// For each of the 16 smallest codes, the bits in which one byte of its BF16 differs from what that
// rule gives.
consteval NibbleTable SubnormalFixes(int byte) {
  NibbleTable fixes;
  for (int code = 0; code < 16; ++code) {
    fixes[code] = (FloatToBf16(E4m3ToFloat(code)) ^ ((120 << 7) + (code << 4))) >> 8 * byte;
  }
  return fixes;
}

[[gnu::always_inline]] inline std::array<Vec, 2> WidenToBf16(Ints codes) {
  static constexpr NibbleTable kLowFixes = SubnormalFixes(0), kHighFixes = SubnormalFixes(1);
  static constexpr NibbleTable kHighBytes = {60,  61,  62,  63,  64,  65,  66,  67,
                                             188, 189, 190, 191, 192, 193, 194, 195};
  // Any larger code gets an index with its top bit set, which looks up 0.
  const Ints smallest = reinterpret_cast<Ints>((reinterpret_cast<Bytes>(codes) & 0x7f) + 0x70);
  const Ints low = (codes << 4 & ~0x0f0f0f0f) ^ LookUpBytes(LoadTable(&kLowFixes), smallest);
  const Ints high = LookUpBytes(LoadTable(&kHighBytes), codes >> 4 & 0x0f0f0f0f) ^
                    LookUpBytes(LoadTable(&kHighFixes), smallest);
  return {InterleaveFirstBytes(low, high), InterleaveLastBytes(low, high)};
}

#else

[[gnu::always_inline]] inline std::array<Vec, 2> WidenToBf16(Ints codes) {
  using Signed = int16_t __attribute__((vector_size(sizeof(Vec))));
  const auto widen = [](Bytes doubled) __attribute__((always_inline)) {
    const auto code = reinterpret_cast<Signed>(doubled);
    const Signed moved = (code & 0x7f) << 4;
    // Each halving of a subnormal doubles the distance between codes in BF16's bits.
    Signed bits = moved;
    REPRISE_UNROLL
    for (int shift = 1; shift <= 3; ++shift) {
      const Signed steeper = (moved << shift) - static_cast<int16_t>(shift << 7);
      bits = steeper < bits ? steeper : bits;
    }
    return reinterpret_cast<Vec>(((bits + (120 << 7)) & (moved > 0)) | (code & INT16_MIN));
  };
  const auto b = reinterpret_cast<Bytes>(codes);
  return {widen(__builtin_shufflevector(b, b, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7)),
          widen(__builtin_shufflevector(b, b, 8, 8, 9, 9, 10, 10, 11, 11, 12, 12, 13, 13, 14, 14,
                                        15, 15))};
}

#endif

}  // namespace reprise::cpu::REPRISE_CPU_PATH
