// The fuzz targets' properties, over the same few thousand mutations of their seeds in every run.
#include <array>
#include <random>

#include "gtest/gtest.h"
#include "tests/fuzz/target.h"

namespace reprise::fuzz {
namespace {

constexpr int kMutants = 1500;

// One edit, of the kinds that damage a file or probe a length.
void Mutate(std::string& input, const std::string& other, std::mt19937& random) {
  constexpr std::array kNumbers = {"0", "-1", "1e39", "2147483648", "18446744073709551615"};
  const size_t at = random() % (input.size() + 1);
  const size_t length = 1 + random() % 8;
  switch (random() % 6) {
    case 0:
      input.replace(at, 1, 1, static_cast<char>(random()));
      break;
    case 1:
      input.replace(at, length, length, random() % 2 == 0 ? '\0' : '\xff');
      break;
    case 2:
      input.erase(at, length);
      break;
    case 3:
      input.resize(at);
      break;
    case 4:
      input.insert(at, other, random() % other.size(), 4 * length);
      break;
    default:
      input.replace(std::min(input.find_first_of("0123456789", at), input.size()), 1,
                    kNumbers[random() % kNumbers.size()]);
  }
}

using Parser = testing::TestWithParam<const Target*>;

TEST_P(Parser, AcceptsItsSeeds) {
  const std::vector<std::string> seeds = GetParam()->seeds();
  ASSERT_FALSE(seeds.empty());
  for (const std::string& seed : seeds) EXPECT_TRUE(GetParam()->run(seed)) << seed;
}

TEST_P(Parser, KeepsItsPropertiesOnDamagedInput) {
  const std::vector<std::string> seeds = GetParam()->seeds();
  std::mt19937 random(1);
  int accepted = 0;
  for (int i = 0; i < kMutants; ++i) {
    std::string input = seeds[i % seeds.size()];
    for (int edits = 1 + random() % 2; edits > 0; --edits) {
      Mutate(input, seeds[random() % seeds.size()], random);
    }
    accepted += GetParam()->run(input);
  }
  // Both the refusals and what lies behind them were reached.
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kMutants);
}

INSTANTIATE_TEST_SUITE_P(Each, Parser, testing::ValuesIn(kTargets),
                         [](const auto& info) { return std::string(info.param->name); });

}  // namespace
}  // namespace reprise::fuzz
