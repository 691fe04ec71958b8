// The ops of a mixture of experts.
#include <algorithm>
#include <cmath>

#include "gmock/gmock.h"
#include "tests/backend/conformance/expert_cases.h"

namespace reprise::conformance {
namespace {

using enum Encoding;
using testing::ElementsAre;
using testing::FloatNear;

class ConformanceOfRoutes : public Conformance {
 protected:
  // The routes of one row.
  std::vector<float> RoutesOf(const std::vector<float>& logits, int chosen, bool normalize) {
    Case c;
    const SlotId input = c.NewInput(static_cast<int>(logits.size()));
    const SlotId routes = c.Route(input, chosen, normalize);
    c.Keep(routes);
    absl::StatusOr<CompiledCase> compiled = Compile(std::move(c), {1, 1, 1, 1});
    Rows row(1, std::ssize(logits));
    row.values = logits;
    const StepBatch batch = {.tokens = {0}, .spans = {{.rows = 1}}, .pages = {0}};
    const auto result =
        compiled.ok() ? compiled->runner.Run(batch, {{input, row}}) : compiled.status();
    EXPECT_OK(result);
    return result.ok() ? result->rows.at(routes).values : std::vector<float>();
  }

  static auto Near(float value) { return FloatNear(value, 1e-6F); }
};

TEST_P(ConformanceOfRoutes, WeightsAreASoftmaxOverTheChosenOrOverAll) {
  const std::vector<float> logits = {std::log(1.0F), std::log(4.0F), std::log(2.0F),
                                     std::log(3.0F)};
  EXPECT_THAT(RoutesOf(logits, 2, true), ElementsAre(1, 3, Near(4 / 7.0F), Near(3 / 7.0F)));
  EXPECT_THAT(RoutesOf(logits, 2, false), ElementsAre(1, 3, Near(0.4F), Near(0.3F)));
}

TEST_P(ConformanceOfRoutes, ATieGoesToTheLowerExpert) {
  EXPECT_THAT(RoutesOf({-1, 2, 0, 2, 2}, 2, true), ElementsAre(1, 3, Near(0.5F), Near(0.5F)));
  EXPECT_THAT(RoutesOf({-1, -0.0F, 0.0F}, 1, true), ElementsAre(1, Near(1)));
}

// The matmuls use the experts' numbers as indices.
TEST_P(ConformanceOfRoutes, LogitsThatAreNotFiniteStillGiveDistinctExperts) {
  const auto any = testing::_;
  EXPECT_THAT(RoutesOf({NAN, NAN, NAN}, 2, true), ElementsAre(0, 1, any, any));
  EXPECT_THAT(RoutesOf({NAN, -INFINITY, 1, INFINITY}, 3, false),
              ElementsAre(3, 2, 0, any, any, any));
}

TEST_P(ConformanceOfRoutes, AtRealSizes) {
  for (const auto& [experts, chosen] : {std::pair{8, 2}, {128, 8}, {160, 8}, {512, 10}, {3, 3}}) {
    Case c;
    const SlotId logits = c.NewInput(experts);
    c.Keep(c.Route(logits, chosen, true));
    c.Keep(c.Route(logits, chosen, false));
    EXPECT_OK(Check(std::move(c), FewRows())) << experts;
  }
}

REPRISE_ON_EVERY_BACKEND(ConformanceOfRoutes, .reference = true);

using ConformanceOfExperts = Conformance;

TEST_P(ConformanceOfExperts, AtEveryRowCount) {
  const std::vector<Step> steps = OnLavapipe() ? Prompts({0, 1, 2, 9, 130}) : EveryRowCount();
  EXPECT_OK(Check(ExpertMlp({}, {kBf16, kBf16, kBf16}), steps));
  EXPECT_OK(Check(ExpertMlp({}, {kQ8_0, kQ8_0, kQ4_0}), steps));
}

TEST_P(ConformanceOfExperts, InEveryEncoding) {
  for (const Encoding e : reprise::kEncodings) {
    if (OnLavapipe() && e != kF16 && e != kQ4_K && e != kQ6_K && e != kNvfp4 && e != kFp8) continue;
    EXPECT_OK(
        Check(ExpertMlp({.experts = 3, .width = 256, .inner = 256}, {e, e, e}), Prompts({1, 5})))
        << EncodingName(e);
  }
}

TEST_P(ConformanceOfExperts, TheGatesTwoMatricesMayDifferInEncoding) {
  EXPECT_OK(Check(ExpertMlp({}, {kQ8_0, kF16, kF32}), Prompts({1, 21})));
}

// The first experts get every row, which is more than any tile holds, and the others none.
TEST_P(ConformanceOfExperts, AllRowsMayChooseTheSameExperts) {
  for (const int chosen : {1, 2}) {
    for (const Encoding e : {kBf16, kQ8_0}) {
      const ExpertSizes sizes = {.experts = 40, .chosen = chosen, .width = 32, .inner = 32};
      EXPECT_OK(
          Check(ExpertMlp(sizes, {e, e, e}), Prompts({3, 131}), [](StepBatch&, SlotRows& inputs) {
            std::ranges::fill(inputs.begin()->second.values, 0.0F);
          }));
    }
  }
}

TEST_P(ConformanceOfExperts, ManyExpertsGetAFewRowsEach) {
  const ExpertSizes sizes = {.experts = 128, .chosen = 8, .width = 32, .inner = 40};
  EXPECT_OK(Check(ExpertMlp(sizes, {kBf16, kBf16, kBf16}), Prompts({1, 2, 17})));
}

// Threads of the cpu back end then share the choices of one row.
TEST_P(ConformanceOfExperts, ARowMayChooseManyWideExperts) {
  const ExpertSizes sizes = {.experts = 8, .chosen = 7, .width = 768, .inner = 352};
  EXPECT_OK(Check(ExpertMlp(sizes, {kQ8_0, kBf16, kQ8_0}), Prompts({1, 2})));
}

TEST_P(ConformanceOfExperts, WithBiasesScalesAndAClampedGate) {
  const ExpertSizes sizes = {.gating = kClampedGating, .has_vectors = true};
  for (const Encoding e : {kBf16, kMxfp4, kFp8}) {
    EXPECT_OK(Check(ExpertMlp(sizes, {e, e, e}), Prompts({1, 9, 130}))) << EncodingName(e);
  }
}

REPRISE_ON_EVERY_BACKEND(ConformanceOfExperts, .eager = true);

}  // namespace
}  // namespace reprise::conformance
