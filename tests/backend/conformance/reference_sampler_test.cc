// The noise and the reference sampler, which other back ends are compared with, against known
// values and against the distributions that they should draw from.
#include <cmath>
#include <functional>
#include <vector>

#include "engine/backend/reference/sampler.h"
#include "gtest/gtest.h"

namespace reprise {
namespace {

constexpr int kDraws = 20000;

// Pearson's statistic for kDraws draws. It is infinite if a token of probability 0 is drawn.
double ChiSquared(const std::vector<double>& chances, const std::function<int(int)>& draw) {
  std::vector<int> counts(chances.size());
  for (int i = 0; i < kDraws; ++i) ++counts.at(draw(i));
  double statistic = 0;
  for (size_t token = 0; token < chances.size(); ++token) {
    const double expected = chances[token] * kDraws;
    if (counts[token] != expected) statistic += std::pow(counts[token] - expected, 2) / expected;
  }
  return statistic;
}

// With three degrees of freedom, chance exceeds this once in 10,000 times.
constexpr double kLimit = 21.1;

int Draw(SamplingSettings settings, uint64_t seed, int position) {
  const float logits[] = {std::log(1.0F), std::log(4.0F), std::log(2.0F), std::log(3.0F)};
  settings.seed = seed;
  return reference::Sample(logits, {settings, position}).token;
}

double OverSeeds(const std::vector<double>& chances, const SamplingSettings& settings) {
  return ChiSquared(chances, [&](int i) { return Draw(settings, i, 0); });
}

// The first two outputs of SplitMix64 from a state of 0.
TEST(Noise, IsSplitMix64) {
  EXPECT_EQ(MixBits(0), 0xe220a8397b1dcdaf);
  EXPECT_EQ(MixBits(0x9e3779b97f4a7c15), 0x6e789e6aa1b965f4);
}

TEST(ReferenceSampler, DrawsFromTheSoftmaxOverSeedsAndOverPositions) {
  const std::vector<double> chances = {0.1, 0.4, 0.2, 0.3};
  EXPECT_LT(OverSeeds(chances, {.temperature = 1}), kLimit);
  EXPECT_LT(ChiSquared(chances, [](int i) { return Draw({.temperature = 1}, 0, i); }), kLimit);
  EXPECT_GT(OverSeeds(chances, {.temperature = 1.1}), kLimit) << "the test is too blunt";
}

TEST(ReferenceSampler, DrawsFromWhatTheSettingsLeave) {
  EXPECT_LT(OverSeeds({1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}, {.temperature = 0.5}), kLimit);
  EXPECT_LT(OverSeeds({0, 4 / 7.0, 0, 3 / 7.0}, {.temperature = 1, .top_k = 2}), kLimit);
  EXPECT_LT(OverSeeds({0, 4 / 9.0, 2 / 9.0, 3 / 9.0}, {.temperature = 1, .top_p = 0.8}), kLimit);
  EXPECT_LT(OverSeeds({0, 4 / 9.0, 2 / 9.0, 3 / 9.0}, {.temperature = 1, .min_p = 0.3}), kLimit);
}

TEST(ReferenceSampler, NeighbouringSeedsAndPositionsAreIndependent) {
  const std::vector<double> both = {0.36, 0.24, 0.24, 0.16};  // Token 1 has a chance of 0.4.
  const auto is_one = [](uint64_t seed, int position) {
    return Draw({.temperature = 1}, seed, position) == 1 ? 1 : 0;
  };
  EXPECT_LT(ChiSquared(both, [&](int i) { return 2 * is_one(i, 5) + is_one(i, 6); }), kLimit);
  EXPECT_LT(ChiSquared(both, [&](int i) { return 2 * is_one(5, i) + is_one(6, i); }), kLimit);
}

}  // namespace
}  // namespace reprise
