// Conversions between FP32 and the 8-bit float E4M3, which is held as its bits: a sign, four bits
// of exponent with a bias of 7, and three of mantissa. It has no infinity.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/encodings/float16.h"

namespace reprise {

inline constexpr float kLargestE4m3 = 448;

// Reprise never stores E4M3's NaN, so no decoder has a case for it: those bits decode as 480.
constexpr bool IsE4m3Nan(uint8_t bits) { return (bits & 0x7f) == 0x7f; }

// In the place of an F16's sign, exponent and mantissa, the bits stand for 2^-8 times their value,
// subnormal or not.
constexpr float E4m3ToFloat(uint8_t bits) {
  return F16ToFloat((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256;
}

// Rounds to nearest, ties to even. Magnitudes past kLargestE4m3 saturate, and so does NaN.
constexpr uint8_t FloatToE4m3(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 24) & 0x80;
  const uint32_t magnitude = bits & 0x7fffffff;
  if (magnitude >= std::bit_cast<uint32_t>(kLargestE4m3)) return sign | 0x7e;
  if (magnitude < std::bit_cast<uint32_t>(0x1p-6F)) {
    // The result is subnormal. At 2^14, one unit in FP32's last place equals E4M3's smallest
    // subnormal, so the addition does the rounding and leaves the result in the low bits.
    return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) & 15);
  }
  return sign | ((magnitude - 0x3c000000 + 0x7ffff + ((magnitude >> 20) & 1)) >> 20);
}

}  // namespace reprise
