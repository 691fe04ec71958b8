// Runs each fuzz target on mutations of its seeds. They are the same in every run.
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/fuzz/mutators.h"
#include "tests/fuzz/target.h"

namespace reprise::fuzz {
namespace {

// Runs `target` on `count` mutants, each a seed that `mutate` has changed once or twice. Returns
// the percentage that it accepted. A mutant that equals its seed is not counted.
double PercentAccepted(const Target& target, decltype(Target::edit) mutate, int count) {
  const std::vector<std::string> seeds = target.seeds();
  std::mt19937 random(1);
  int accepted = 0;
  for (int mutants = 0, attempt = 0; mutants < count; ++attempt) {
    const std::string& seed = seeds[attempt % seeds.size()];
    std::string input = seed;
    for (int changes = 1 + random() % 2; changes > 0; --changes) {
      mutate(input, seeds[random() % seeds.size()], random);
    }
    if (input == seed) continue;
    ++mutants;
    accepted += target.run(input);
  }
  std::cout << target.name << " accepted " << accepted << " of " << count << " mutants\n";
  return 100.0 * accepted / count;
}

using Parser = testing::TestWithParam<const Target*>;

TEST_P(Parser, AcceptsItsSeeds) {
  const std::vector<std::string> seeds = GetParam()->seeds();
  ASSERT_FALSE(seeds.empty());
  for (const std::string& seed : seeds) EXPECT_TRUE(GetParam()->run(seed)) << seed;
}

// A target aborts if a property does not hold. The expectations on the shares ensure that these two
// tests exercise the properties of both refused and accepted input.

TEST_P(Parser, KeepsItsPropertiesOnDamagedInput) {
  const double accepted = PercentAccepted(*GetParam(), DamageBytes, 1500);
  EXPECT_GT(accepted, 0);
  EXPECT_LE(accepted, 60);
}

TEST_P(Parser, KeepsItsPropertiesOnWellFormedEdits) {
  const double accepted = PercentAccepted(*GetParam(), GetParam()->edit, 600);
  EXPECT_GE(accepted, 30);
  EXPECT_LE(accepted, 90);
}

INSTANTIATE_TEST_SUITE_P(Each, Parser, testing::ValuesIn(kTargets),
                         [](const auto& info) { return std::string(info.param->name); });

}  // namespace
}  // namespace reprise::fuzz
