// The encoders for Q8_0 and Q4_K, which --quantize uses.
#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/encodings/encoding.h"

namespace reprise {
namespace {

constexpr int kValues = 16 * 256;

std::vector<float> Normal(float mean, float deviation) {
  std::mt19937 random(1);
  std::vector<float> values(kValues);
  std::ranges::generate(values, [&] { return std::normal_distribution(mean, deviation)(random); });
  return values;
}

std::vector<float> RoundTrip(Encoding encoding, std::vector<float> values) {
  std::vector<std::byte> bytes(EncodedBytes(encoding, std::ssize(values)));
  Encode(encoding, values, bytes.data());
  Decode(encoding, bytes.data(), values);
  return values;
}

TEST(Quantize, Q8IsWithinHalfAStepOfEveryValue) {
  for (const float deviation : {1e-6F, 0.02F, 3000.0F}) {
    const std::vector<float> values = Normal(0, deviation);
    const std::vector<float> got = RoundTrip(Encoding::kQ8_0, values);
    for (int first = 0; first < kValues; first += 32) {
      const auto [lowest, highest] = std::ranges::minmax(std::span(values).subspan(first, 32));
      // The step is an F16, so it may be one ulp larger than the ideal.
      const double step = std::max(-lowest, highest) / 127.0 * (1 + 0x1p-10) + 0x1p-24;
      for (int i = first; i < first + 32; ++i) ASSERT_NEAR(got[i], values[i], step / 2) << i;
    }
  }
}

// The baseline is 16 evenly spaced levels over each group's range, widened to include zero, with an
// exact scale and offset. Its mean squared error is step^2 / 12.
TEST(Quantize, Q4KBeatsEvenStepsOverEachGroupsRange) {
  for (const float mean : {0.0F, -0.05F, 0.05F}) {
    const std::vector<float> values = Normal(mean, 0.02F);
    const std::vector<float> got = RoundTrip(Encoding::kQ4_K, values);
    double error = 0;
    double baseline = 0;
    for (int i = 0; i < kValues; ++i) {
      const auto [lowest, highest] =
          std::ranges::minmax(std::span(values).subspan(i / 32 * 32, 32));
      baseline += std::pow((highest - std::min(lowest, 0.0F)) / 15, 2) / 12;
      error += std::pow(got[i] - values[i], 2);
    }
    EXPECT_LT(error, baseline) << mean;
  }
}

TEST(Quantize, KeepsConstantsAndPropagatesNanAndOverflow) {
  using Limits = std::numeric_limits<float>;
  for (const Encoding encoding : {Encoding::kQ8_0, Encoding::kQ4_K}) {
    for (const float constant : {0.0F, 1e-40F, 0.5F, -0.5F}) {
      for (const float got : RoundTrip(encoding, std::vector(256, constant))) {
        ASSERT_NEAR(got, constant, 1e-3) << EncodingName(encoding);
      }
    }
    for (const float fault : {Limits::quiet_NaN(), -Limits::infinity(), Limits::max()}) {
      std::vector<float> values = Normal(0, 1);
      values[77] = fault;
      EXPECT_FALSE(std::isfinite(RoundTrip(encoding, values)[77])) << EncodingName(encoding);
    }
  }
}

}  // namespace
}  // namespace reprise
