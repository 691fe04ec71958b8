// E4M3, and the encoders that round to it.
#include "kernels/encodings/float8.h"

#include <cmath>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/encodings/encoding.h"
#include "kernels/encodings/kv_cache_type.h"

namespace reprise {
namespace {

// By the format's definition, for bits without a sign.
double ValueOf(int bits) {
  return bits < 8 ? std::ldexp(bits, -9) : std::ldexp(8 + bits % 8, bits / 8 - 10);
}

TEST(E4m3, EveryNumberWidensAndNarrowsExactly) {
  for (int bits = 0; bits < 0x7f; ++bits) {
    EXPECT_EQ(E4m3ToFloat(bits), ValueOf(bits));
    EXPECT_EQ(E4m3ToFloat(bits | 0x80), -ValueOf(bits));
    EXPECT_EQ(FloatToE4m3(ValueOf(bits)), bits);
    EXPECT_EQ(FloatToE4m3(-ValueOf(bits)), bits | 0x80);
  }
}

TEST(E4m3, RoundsToNearestAndTiesToEven) {
  for (int bits = 0; bits < 0x7e; ++bits) {
    const auto halfway = static_cast<float>((ValueOf(bits) + ValueOf(bits + 1)) / 2);
    EXPECT_EQ(FloatToE4m3(std::nextafter(halfway, 0.0F)), bits);
    EXPECT_EQ(FloatToE4m3(halfway), bits + bits % 2);
    EXPECT_EQ(FloatToE4m3(std::nextafter(halfway, INFINITY)), bits + 1);
  }
}

TEST(E4m3, Saturates) {
  for (const float large : {449.0F, 480.0F, 1e30F, INFINITY}) {
    EXPECT_EQ(FloatToE4m3(large), 0x7e);
    EXPECT_EQ(FloatToE4m3(-large), 0xfe);
  }
}

TEST(Fp8CacheScale, IsTheSmallestPowerOfTwoThatReachesTheLargestNumber) {
  for (int exponent = -14; exponent < 7; ++exponent) {
    const float reach = std::ldexp(448.0F, exponent);
    EXPECT_EQ(Fp8CacheScale(reach), std::ldexp(1.0F, exponent));
    EXPECT_EQ(Fp8CacheScale(std::nextafter(reach, INFINITY)), std::ldexp(2.0F, exponent));
  }
}

TEST(Fp8CacheScale, KeepsEveryProductExactInF16) {
  for (const float largest : {0.0F, INFINITY}) {
    for (int bits = 0; bits < 0x7f; ++bits) {
      const auto product = static_cast<float>(Fp8CacheScale(largest) * ValueOf(bits));
      EXPECT_EQ(F16ToFloat(FloatToF16(product)), product);
    }
  }
}

class Fp8Encoder : public testing::TestWithParam<Encoding> {
 protected:
  static std::vector<float> RoundTrip(std::vector<float> values) {
    std::vector<std::byte> bytes(EncodedBytes(GetParam(), std::ssize(values)));
    Encode(GetParam(), values, bytes.data());
    Decode(GetParam(), bytes.data(), values);
    return values;
  }
};

TEST_P(Fp8Encoder, KeepsFourSignificantBits) {
  for (const float size : {0.0F, 1e-20F, 0.02F, 3e20F}) {
    std::vector<float> values(256);
    for (int i = 0; i < 256; ++i) values[i] = size * std::cos(i);
    const std::vector<float> got = RoundTrip(values);
    for (int i = 0; i < 256; ++i) ASSERT_NEAR(got[i], values[i], std::abs(values[i]) / 16) << i;
  }
}

TEST_P(Fp8Encoder, DoesNotHideAWeightThatIsNotFinite) {
  for (const float bad : {NAN, INFINITY}) {
    std::vector<float> values(128, 1);
    values[5] = bad;
    EXPECT_FALSE(std::isfinite(RoundTrip(values)[5]));
  }
}

INSTANTIATE_TEST_SUITE_P(, Fp8Encoder, testing::Values(Encoding::kFp8, Encoding::kFp8Block));

}  // namespace
}  // namespace reprise
