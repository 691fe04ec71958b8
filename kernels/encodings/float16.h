// Conversions between FP32 and the two 16-bit float types, which are held as their bits.
// Narrowing rounds to nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>

namespace reprise {

inline constexpr float kLargestF16 = 65504.0F;

constexpr float Bf16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

constexpr uint16_t FloatToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return (bits >> 16) | 0x40;  // NaN stays NaN.
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

constexpr float F16ToFloat(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t magnitude = uint32_t{bits & 0x7fffU} << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | magnitude);
  // The product moves the exponent to FP32's bias, and normalises a subnormal on the way.
  const float scaled = std::bit_cast<float>(magnitude) * 0x1p112F;
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(scaled));
}

constexpr uint16_t FloatToF16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000;
  const uint32_t magnitude = bits & 0x7fffffff;
  if (magnitude > 0x7f800000) return sign | 0x7e00;
  if (magnitude >= 0x477ff000) return sign | 0x7c00;  // Rounds past kLargestF16.
  if (magnitude < 0x38800000) {
    // The result is subnormal. At 0.5, one unit in FP32's last place equals F16's smallest
    // subnormal, so adding 0.5 does the rounding and leaves the result in the low bits.
    return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7ff);
  }
  return sign | ((magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13);
}

}  // namespace reprise
