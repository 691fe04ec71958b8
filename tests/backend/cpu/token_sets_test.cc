// The sampler's shared selection, against sorting.
#include "kernels/cpu/token_sets.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "gtest/gtest.h"

namespace reprise::cpu {
namespace {

constexpr int32_t kSize = 20'011;

const std::map<std::string, std::function<float(int32_t)>> kRows = {
    {"scattered", [](int32_t t) { return static_cast<float>(MixBits(t) % 1'000'000) - 5e5F; }},
    {"rising", [](int32_t t) { return static_cast<float>(t); }},
    {"falling", [](int32_t t) { return static_cast<float>(-t); }},
    {"a peak", [](int32_t t) { return static_cast<float>(std::min(t, kSize - t)); }},
    {"seven values", [](int32_t t) { return static_cast<float>(MixBits(t) % 7); }},
    {"zeros of both signs", [](int32_t t) { return t % 2 == 0 ? 0.0F : -0.0F; }},
};

// Whole numbers, so that sums are exact in any order.
double MeasureOf(int32_t token) { return token % 5; }

void VisitBackwards(int64_t count, absl::FunctionRef<void(int64_t)> visit) {
  while (count > 0) visit(--count);
}

struct Row {
  explicit Row(const std::function<float(int32_t)>& logit_of) : logits(kSize), tokens(kSize) {
    std::iota(tokens.begin(), tokens.end(), 0);
    std::ranges::transform(tokens, logits.begin(), logit_of);
  }

  TokenSet All(ForEachIndex for_each) {
    const auto list_of = [&](Range piece) {
      return std::span(tokens).subspan(piece.first, piece.count);
    };
    return {Pieces(kSize, VisitBackwards).Map(list_of), for_each};
  }

  float LowestBySorting(double mass) const {
    std::map<float, double, std::greater<>> measures;
    for (int32_t token = 0; token < kSize; ++token) measures[logits[token]] += MeasureOf(token);
    for (const auto& [logit, measure] : measures) {
      mass -= measure;
      if (mass <= 0) return logit;
    }
    return measures.rbegin()->first;
  }

  std::vector<float> logits;
  std::vector<int32_t> tokens;
};

TEST(TokenSets, FindTheSameCutAsSorting) {
  for (const auto& [name, logit_of] : kRows) {
    Row row(logit_of);
    for (const double mass : {0.5, 1.0, 2.0, 77.0, 5000.0, 20'000.5, 40'000.0, 1e9}) {
      EXPECT_EQ(row.All(VisitBackwards).LowestWithin(row.logits.data(), MeasureOf, mass),
                row.LowestBySorting(mass))
          << name << ", " << mass;
    }
    std::ranges::sort(row.tokens);
    EXPECT_EQ(row.tokens, Row(logit_of).tokens) << name;
  }
}

TEST(TokenSets, KeepTheLikeliestWithinNoMass) {
  Row row(kRows.at("rising"));
  EXPECT_EQ(row.All(VisitBackwards)
                .LowestWithin(
                    row.logits.data(), [](int32_t) { return 1.0; }, 0),
            kSize - 1);
}

// With random pivots, a quickselect is expected to visit 3.4 times as many tokens as it starts
// with. It measures those that are at least as likely as the pivot.
TEST(TokenSets, CutInLinearTimeAndLeaveLittleToTheCallingThread) {
  for (const auto& [name, logit_of] : kRows) {
    Row row(logit_of);
    bool in_job = false;
    int64_t shared = 0, serial = 0;
    const auto run_job = [&](int64_t count, absl::FunctionRef<void(int64_t)> visit) {
      in_job = true;
      VisitBackwards(count, visit);
      in_job = false;
    };
    const auto count = [&](int32_t) {
      ++(in_job ? shared : serial);
      return 1.0;
    };
    row.All(run_job).LowestWithin(row.logits.data(), count, kSize / 2.0);
    EXPECT_LT(shared, 8 * kSize) << name;
    EXPECT_LT(serial, kTaskValues) << name;
  }
}

}  // namespace
}  // namespace reprise::cpu
