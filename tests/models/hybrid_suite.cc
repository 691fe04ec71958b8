// Models with recurrent layers against transformers, over a long sequence and with drafts. Their
// short sequences are in parity_suite.cc, with those of every other family.
#include <algorithm>
#include <string>
#include <tuple>

#include "gtest/gtest.h"
#include "tests/models/expect_parity.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

bool IsWithinTolerance(const ParityRunner& runner) {
  const ParityErrors errors = PrintErrors(runner);
  EXPECT_TRUE(std::isfinite(errors.found));
  return errors.found < errors.allowed;
}

using LongParityTest = testing::TestWithParam<std::tuple<std::string, BackendUnderTest>>;

// Each of the three phases has probes, and errors carry over from each to the next.
TEST_P(LongParityTest, MatchesTransformersOver2048Positions) {
  const auto& [name, backend] = GetParam();
  ASSERT_OK_AND_ASSIGN(const ParityCase parity_case, LongConfigCase(name));
  std::vector<Step> steps(8, {{0, 160}});
  for (int round = 0; round < 5; ++round) {
    for (const int rows : {3, 17, 2, 45, 8, 61, 1, 4, 6}) steps.push_back({{0, rows}});
  }
  steps.insert(steps.end(), 33, {{0, 1}});
  ASSERT_OK_AND_ASSIGN(ParityRunner runner, ParityRunner::Create(backend, false, parity_case));
  ASSERT_OK(runner.Run(steps));
  ASSERT_EQ(runner.logits().size(), parity_case.expected.sequences[0].probes.size());
  EXPECT_TRUE(IsWithinTolerance(runner));
}

INSTANTIATE_TEST_SUITE_P(Backends, LongParityTest,
                         testing::Combine(testing::Values("qwen3_5", "qwen3_5_moe", "qwen3_next"),
                                          testing::ValuesIn(BackendsUnderTest())),
                         [](const auto& test) {
                           return Cat(std::get<1>(test.param).name, "_", std::get<0>(test.param));
                         });

// Each test runs the 38 tokens of sequence 1, after 20 of sequence 0.
class StateFaultTest : public testing::TestWithParam<BackendUnderTest> {
 protected:
  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(case_, ConfigCase("qwen3_5"));
    ASSERT_OK_AND_ASSIGN(runner_, ParityRunner::Create(GetParam(), false, case_));
    ASSERT_OK(runner().Run({{{0, 20}, {1, 28}}}));
  }

  ParityRunner& runner() { return runner_.value(); }

  const std::vector<Step> drafts_ = {{{.sequence = 1, .rows = 3, .accepted = 2, .rejected = 2}},
                                     {{.sequence = 1, .rows = 1, .rejected = 1}},
                                     {{.sequence = 1, .rows = 5, .accepted = 4}},
                                     {{1, 1}}};
  ParityCase case_;

 private:
  std::optional<ParityRunner> runner_;
};

TEST_P(StateFaultTest, DraftsChangeNoBit) {
  ASSERT_OK(runner().Run(drafts_));
  EXPECT_TRUE(IsWithinTolerance(runner()));
  const ProbedLogits drafted = runner().logits();
  runner().Restart();
  ASSERT_OK(runner().Run({{{0, 20}}, {{1, 38}}}));
  EXPECT_EQ(runner().logits(), drafted);
}

TEST_P(StateFaultTest, ARejectedDraftLeftInTheStateFails) {
  ASSERT_OK(runner().Run({drafts_[0]}));
  ASSERT_OK(runner().Run({drafts_[1]}, [](StepBatch& batch) { batch.state_uses[0].logged = 0; }));
  ASSERT_OK(runner().Run({drafts_[2], drafts_[3]}));
  EXPECT_FALSE(IsWithinTolerance(runner()));
}

TEST_P(StateFaultTest, AnotherSequencesStateFails) {
  ASSERT_OK(runner().Run({{{1, 10}}}, [](StepBatch& batch) { batch.state_uses[0].source = 0; }));
  EXPECT_FALSE(IsWithinTolerance(runner()));
}

TEST_P(StateFaultTest, OneLayersStaleConvolutionTailFails) {
  const DeltaNetHeads heads = case_.model.config.delta_net.value();
  ASSERT_OK_AND_ASSIGN(const ParityRunner::States before, runner().ReadStates());
  ASSERT_OK(runner().Run({{{1, 1}}}));
  ASSERT_OK_AND_ASSIGN(ParityRunner::States states, runner().ReadStates());
  const int64_t tail = heads.state_floats() + heads.HistoryStart(0);
  std::copy_n(&before.back()[tail], heads.HistoryStart(kTailRows) - heads.HistoryStart(0),
              &states.back()[tail]);
  ASSERT_OK(runner().WriteStates(states));
  ASSERT_OK(runner().Run({{{1, 9}}}));
  EXPECT_FALSE(IsWithinTolerance(runner()));
}

INSTANTIATE_TEST_SUITE_P(Backends, StateFaultTest, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

using DraftingLayerParityTest = testing::TestWithParam<BackendUnderTest>;

// The sequences have 134, 17 and 1 tokens before their six guesses.
TEST_P(DraftingLayerParityTest, SixGuessesInARowMatchTransformersParts) {
  const std::vector<Step> whole = {{{0, 134}, {1, 17}, {2, 1}}};
  const std::vector<Step> with_drafts = {
      {{0, 100}, {1, 10}},
      {{0, 31}, {.sequence = 1, .rows = 3, .accepted = 2, .rejected = 2}},
      {{.sequence = 0, .rows = 3, .accepted = 2, .rejected = 3},
       {.sequence = 1, .rows = 4, .rejected = 1},
       {2, 1}}};
  for (const char* name : {"qwen3_5", "qwen3_next"}) {
    SCOPED_TRACE(name);
    ASSERT_OK_AND_ASSIGN(const ParityCase parity_case, DraftingLayerCase(name));
    ASSERT_OK_AND_ASSIGN(ParityRunner runner, ParityRunner::Create(GetParam(), false, parity_case));
    std::vector<ProbedLogits> logits;
    for (const std::vector<Step>& steps : {whole, with_drafts}) {
      runner.Restart();
      ASSERT_OK(runner.Run(steps));
      for (int guess = 0; guess < ExpectedLogits::kDecodeSteps; ++guess)
        ASSERT_OK(runner.RunDraftingLayer({{0, 1}, {1, 1}, {2, 1}}));
      EXPECT_TRUE(IsWithinTolerance(runner));
      logits.push_back(runner.logits());
    }
    EXPECT_TRUE(logits[0] == logits[1]);
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, DraftingLayerParityTest, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
