// The float encodings: conversions to and from F16 and BF16, and their byte order.
#include "kernels/encodings/encoding.h"

#include <array>
#include <bit>
#include <cmath>

#include "gtest/gtest.h"
#include "kernels/encodings/float16.h"

namespace reprise {
namespace {

struct Format {
  int fraction_bits;
  int bias;
  float (*widen)(uint16_t);
  uint16_t (*narrow)(float);

  int infinity() const { return (2 * bias + 1) << fraction_bits; }

  // The value of a bit pattern by IEEE 754's definition. For infinity's pattern, returns the power
  // of two that follows the largest finite value.
  double ValueOf(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits - (exponent << fraction_bits);
    if (exponent == 0) return std::ldexp(fraction, 1 - bias - fraction_bits);
    return std::ldexp(fraction + (1 << fraction_bits), exponent - bias - fraction_bits);
  }
};

constexpr int kSign = 0x8000;
constexpr Format kFormats[] = {{10, 15, F16ToFloat, FloatToF16},
                               {7, 127, Bf16ToFloat, FloatToBf16}};

TEST(Float16, EveryFiniteValueConvertsExactly) {
  for (const Format& format : kFormats) {
    for (int bits = 0; bits < format.infinity(); ++bits) {
      const auto value = static_cast<float>(format.ValueOf(bits));
      ASSERT_EQ(format.widen(bits), value) << bits;
      ASSERT_EQ(std::bit_cast<uint32_t>(format.widen(bits | kSign)),
                std::bit_cast<uint32_t>(-value));
      ASSERT_EQ(format.narrow(value), bits);
      ASSERT_EQ(format.narrow(-value), bits | kSign);
    }
  }
}

TEST(Float16, RoundsToNearestAndTiesToEven) {
  for (const Format& format : kFormats) {
    for (int below = 0; below < format.infinity(); ++below) {
      const auto tie = static_cast<float>((format.ValueOf(below) + format.ValueOf(below + 1)) / 2);
      ASSERT_EQ(format.narrow(std::nextafter(tie, 0.0F)), below);
      ASSERT_EQ(format.narrow(tie), below + below % 2);
      ASSERT_EQ(format.narrow(std::nextafter(tie, INFINITY)), below + 1);
    }
  }
}

TEST(Float16, InfinityAndNanStayWhatTheyAre) {
  for (const Format& format : kFormats) {
    EXPECT_EQ(format.widen(format.infinity()), INFINITY);
    EXPECT_EQ(format.narrow(-INFINITY), format.infinity() | kSign);
    EXPECT_EQ(format.narrow(3.4e38F), format.infinity());
    EXPECT_TRUE(std::isnan(format.widen(format.infinity() + 1)));
    for (const uint32_t nan : {0x7f800001U, 0x7fc00000U, 0xffffffffU}) {
      EXPECT_TRUE(std::isnan(format.widen(format.narrow(std::bit_cast<float>(nan))))) << nan;
    }
  }
}

TEST(Encoding, StoresLittleEndianValuesAtAnyAddress) {
  const std::pair<Encoding, std::vector<uint8_t>> kStored[] = {
      {Encoding::kF32, {0, 0, 0xc0, 0x3f, 0, 0, 0, 0xc0}},
      {Encoding::kF16, {0, 0x3e, 0, 0xc0}},
      {Encoding::kBf16, {0xc0, 0x3f, 0, 0xc0}},
  };
  constexpr std::array<float, 2> kValues = {1.5, -2};
  for (const auto& [encoding, expected] : kStored) {
    SCOPED_TRACE(EncodingName(encoding));
    ASSERT_EQ(EncodedBytes(encoding, 2), expected.size());
    std::vector<uint8_t> stored(1 + expected.size());
    Encode(encoding, kValues, reinterpret_cast<std::byte*>(&stored[1]));
    EXPECT_EQ(std::vector(stored.begin() + 1, stored.end()), expected);
    std::array<float, 2> values = {};
    Decode(encoding, reinterpret_cast<std::byte*>(&stored[1]), values);
    EXPECT_EQ(values, kValues);
  }
}

}  // namespace
}  // namespace reprise
