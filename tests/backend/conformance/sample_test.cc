// The Sample op, mostly against answers worked out in the tests.
#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/backend/conformance/sampling.h"

namespace reprise::conformance {
namespace {

using SamplingAlsoEager = Sampling;
// For tests whose only expected values are those of `reference`.
using SamplingAgainstReference = Sampling;

TEST_P(SamplingAgainstReference, MixedSettingsAtEveryVocabularySize) {
  for (const int vocabulary : {1, 2, 19, 1024, 4099}) {
    EXPECT_OK(Run(MixedDraws(vocabulary), vocabulary)) << vocabulary;
  }
}

TEST_P(SamplingAlsoEager, BitsDoNotDependOnTheBatch) {
  const std::vector<Draw> draws = MixedDraws(2051);
  std::vector<Draw> crowd;
  for (int copy = 0; copy < 2; ++copy) crowd.insert(crowd.end(), draws.rbegin(), draws.rend());
  const std::vector<SampledToken> together = Samples(crowd);
  for (size_t i = 0; i < draws.size(); ++i) {
    EXPECT_OK(verify::CheckSameBits({}, {.samples = Samples({draws[i]})},
                                    {.samples = {together[crowd.size() - 1 - i]}}));
  }
}

TEST_P(Sampling, EachFilterKeepsTheRightTokens) {
  ExpectKeeps(1, SixTokens(), {.temperature = 1, .top_k = 1});
  ExpectKeeps(4, SixTokens(), {.temperature = 1, .top_k = 4});
  ExpectKeeps(1, SixTokens(), {.temperature = 1, .top_p = 0.39});
  ExpectKeeps(2, SixTokens(), {.temperature = 1, .top_p = 0.41});
  ExpectKeeps(5, SixTokens(), {.temperature = 1, .top_p = 0.95});
  ExpectKeeps(3, SixTokens(), {.temperature = 1, .min_p = 0.37});  // 0.15 / 0.4 is 0.375.
  ExpectKeeps(2, SixTokens(), {.temperature = 1, .min_p = 0.38});
}

TEST_P(Sampling, CutsComeInOrder) {
  // Among the three tokens that the first filter leaves, the first two hold 0.8125 of the
  // probability.
  ExpectKeeps(2, SixTokens(), {.temperature = 1, .top_k = 3, .top_p = 0.8});
  ExpectKeeps(2, SixTokens(), {.temperature = 1, .min_p = 0.3, .top_p = 0.8});
  ExpectKeeps(3, SixTokens(), {.temperature = 1, .min_p = 0.3, .top_k = 5});
  // Temperature comes first: (0.25 / 0.4)^2 is 0.39, and (0.15 / 0.4)^2 is 0.14.
  ExpectKeeps(2, SixTokens(), {.temperature = 0.5, .min_p = 0.3});
  // Penalties also come before filters. Here they make the likeliest token much less likely.
  ExpectCutBetween(
      kRanked[2], kRanked[3],
      {SixTokens(), {.temperature = 1, .top_k = 2, .presence_penalty = 2}, {{kRanked[0], 1}}});
}

TEST_P(Sampling, EqualLogitsStayTogether) {
  const std::vector<float> tied = WithChances({0.3, 0.2, 0.2, 0.2, 0.1});
  for (const SamplingSettings settings : {SamplingSettings{.temperature = 1, .top_k = 2},
                                          SamplingSettings{.temperature = 1, .top_p = 0.35}}) {
    for (const int rank : {1, 2, 3}) ExpectCutBetween(kRanked[rank], kRanked[4], {tied, settings});
  }
  std::vector<float> zeros(kVocabulary, -1);
  zeros[200] = 0.0F;
  zeros[100] = -0.0F;
  ExpectCutBetween(100, 7, {zeros, {.temperature = 1, .top_k = 1}});
  EXPECT_EQ(Drawn({{zeros, {.top_logprobs = 2}}}), Tokens{100});
}

TEST_P(Sampling, ATieGoesToTheLowestId) {
  std::vector<float> logits(2100, 1);
  for (const int token : {2099, 1030, 77}) logits[token] = 2;
  const SampledToken sample = Samples({{logits, {.top_logprobs = 6}}})[0];
  EXPECT_EQ(sample.token, 77);
  const Tokens expected = {77, 1030, 2099, 0, 1, 2};
  for (int i = 0; i < 6; ++i) EXPECT_EQ(sample.top[i].token, expected[i]);
}

TEST_P(Sampling, TheLikeliestSurvivesEveryExtreme) {
  std::vector<Draw> draws;
  for (const SamplingSettings& settings : std::initializer_list<SamplingSettings>{
           {.temperature = 0},
           {.temperature = 1e-4},
           {.temperature = 1e-12},
           {.temperature = std::numeric_limits<float>::denorm_min()},
           {.temperature = 1, .top_p = 0},
           {.temperature = 1, .top_p = 1e-4},
           {.temperature = 1, .min_p = 1},
           {.temperature = 1e-12, .min_p = 1, .top_k = 1, .top_p = 0},
           {.temperature = 1e30, .top_k = 1}}) {
    draws.push_back(Favouring(kRanked[1], {SixTokens(), settings}));
  }
  Draw huge = {SixTokens(), {.temperature = 1, .top_p = 0.5, .top_logprobs = 1}};
  for (float& logit : huge.logits) logit *= 1e36F;
  draws.push_back(huge);
  EXPECT_EQ(Drawn(draws), Tokens(draws.size(), kRanked[0]));
}

TEST_P(Sampling, ALargeTopKIsNoLimit) {
  std::vector<Draw> draws;
  for (const int top_k : {0, kVocabulary, kVocabulary + 1, std::numeric_limits<int32_t>::max()}) {
    std::vector<float> logits(kVocabulary);
    logits[123] = -0.1;
    draws.push_back(Favouring(123, {logits, {.temperature = 1, .top_k = top_k}}, 0.003));
  }
  EXPECT_EQ(Drawn(draws), Tokens(draws.size(), 123));
}

// The token of rank r has the logit -r / 1000, so the first n hold 1 - exp(-n / 1000) of the sum.
TEST_P(Sampling, CutsAreExactInARealVocabulary) {
  const auto token_of = [](int64_t rank) -> int32_t { return (rank * 7919 + 5) % kQwenVocabulary; };
  std::vector<float> logits(kQwenRows, 50);
  for (int rank = 0; rank < kQwenVocabulary; ++rank) logits[token_of(rank)] = -rank / 1000.0F;
  const auto expect_keeps = [&](int count, const SamplingSettings& settings) {
    ExpectCutBetween(token_of(count - 1), token_of(count), {logits, settings}, 1e-3,
                     kQwenVocabulary);
  };
  expect_keeps(1100, {.temperature = 1, .top_k = 1100});
  expect_keeps(694, {.temperature = 1, .top_p = 0.5, .top_logprobs = 20});
  expect_keeps(1387, {.temperature = 1, .min_p = 0.25});
}

TEST_P(Sampling, PaddingColumnsAreNeverSampled) {
  std::vector<float> logits = RandomLogits(320);
  std::fill(logits.begin() + kVocabulary, logits.end(), 100);
  logits.back() = NAN;
  const Draw hot = {logits, {.temperature = 100, .top_logprobs = 20}};
  for (const SampledToken& sample :
       Samples({{logits}, Favouring(kVocabulary, hot), Favouring(310, hot)}, kVocabulary)) {
    EXPECT_GE(sample.token, 0);
    EXPECT_LT(sample.token, kVocabulary);
    for (const TokenLogprob& top : sample.top) EXPECT_LT(top.token, kVocabulary);
  }
}

TEST_P(Sampling, ARowThatIsNotFiniteFailsWithoutAffectingOthers) {
  std::vector<Draw> draws = {{SixTokens()}};
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    draws.push_back({SixTokens()});
    draws.back().logits[kVocabulary - 1] = bad;
    draws.push_back({SixTokens(), {.temperature = 1, .top_k = 3, .top_p = 0.5, .top_logprobs = 2}});
    draws.back().logits[9] = bad;
  }
  draws.push_back({SixTokens()});
  Tokens expected(draws.size(), SampledToken::kNotFinite);
  expected.front() = expected.back() = kRanked[0];
  EXPECT_EQ(Drawn(draws), expected);
}

TEST_P(Sampling, LogprobsComeFromTheRawLogits) {
  const SamplingSettings settings = {
      .temperature = 0.3, .top_k = 1, .presence_penalty = 2, .top_logprobs = 2};
  const SampledToken sample = Samples({{SixTokens(), settings, {{kRanked[0], 1}}}})[0];
  EXPECT_EQ(sample.token, kRanked[1]);
  EXPECT_NEAR(sample.logprob, std::log(0.25), 4e-6);
  EXPECT_EQ(sample.top[0].token, kRanked[0]);
  EXPECT_NEAR(sample.top[0].logprob, std::log(0.4), 4e-6);
  EXPECT_EQ(sample.top[1].token, kRanked[1]);
}

TEST_P(Sampling, Penalties) {
  std::vector<float> positive(kVocabulary, -9), negative(kVocabulary, -9);
  positive[5] = 3, positive[6] = 2;
  negative[5] = -2, negative[6] = -3;
  const std::pair<Draw, int32_t> kCases[] = {
      {{positive, {.repetition_penalty = 1.6}, {{5, 0}}}, 6},
      {{positive, {.repetition_penalty = 1.4}, {{5, 3}}}, 5},
      {{negative, {.repetition_penalty = 1.6}, {{5, 0}}}, 6},
      {{positive, {.repetition_penalty = 0.5}, {{6, 0}}}, 6},
      {{positive, {.presence_penalty = 1.5}, {{5, 0}}}, 5},  // It was in the prompt only.
      {{positive, {.presence_penalty = 1.5}, {{9, 1}, {5, 1}}}, 6},
      {{positive, {.presence_penalty = 0.6}, {{5, 2}}}, 5},
      {{positive, {.presence_penalty = -1.5}, {{6, 1}}}, 6},
      {{positive, {.frequency_penalty = 0.4}, {{5, 2}}}, 5},
      {{positive, {.frequency_penalty = 0.4}, {{5, 3}}}, 6},
      {{positive, {.temperature = 1, .repetition_penalty = 1e-39}, {{6, 0}}}, 6},
      {{negative, {.temperature = 0.01, .repetition_penalty = 3e38}, {{5, 0}}}, 6},
  };
  std::vector<Draw> draws;
  Tokens expected;
  for (const auto& [draw, token] : kCases) {
    draws.push_back(draw);
    expected.push_back(token);
  }
  EXPECT_EQ(Drawn(draws), expected);
}

TEST_P(SamplingAgainstReference, ASpanMayHaveManyOutputsOrNone) {
  Case c;
  c.Sample(c.GatherOutputs(c.NewInput(40)), 40);
  const Step step = {{.first_position = 30, .rows = 4}, {.rows = 9}};
  EXPECT_OK(Check(std::move(c), {step, {}, {{.rows = 2}}}, [](StepBatch& batch, SlotRows&) {
    MakeEveryRowAnOutput(batch);
    batch.outputs.resize(batch.rows() > 4 ? 4 : 0);
    for (StepBatch::Output& output : batch.outputs) output.settings = {.temperature = 1};
  }));
}

// Keeps two steps in flight throughout, and returns what each drew.
absl::StatusOr<std::vector<Tokens>> Pipeline(Executable& executable,
                                             const std::vector<StepBatch>& batches) {
  std::vector<Tokens> drawn;
  for (size_t i = 0; i <= batches.size(); ++i) {
    if (i < batches.size()) RETURN_IF_ERROR(executable.Submit(StepBatch(batches[i])));
    if (i == 0) continue;
    ASSIGN_OR_RETURN(const std::vector<SampledToken> samples, executable.Wait());
    drawn.push_back(TokensOf(samples));
  }
  return drawn;
}

StepBatch WithTokens(const Tokens& tokens, std::vector<Draw> draws = {}) {
  draws.resize(tokens.size());
  StepBatch batch = BatchOf(draws);
  batch.tokens = tokens;
  return batch;
}

TEST_P(SamplingAlsoEager, ATokenMayBeTheSampleOfThePreviousStep) {
  Rows table(64, 64);  // Each token leads to the next, and 13 to a failure.
  for (int token = 0; token < 64; ++token) table[token][(token + 1) % 64] = 1;
  table[13][2] = NAN;
  ASSERT_OK_AND_ASSIGN(CompiledCase compiled, CompileChain(table));
  const auto previous = SampleOfPreviousStep;
  ASSERT_OK_AND_ASSIGN(
      const std::vector<Tokens> drawn,
      Pipeline(
          compiled.runner.executable(),
          {WithTokens({20, 30, 12}), WithTokens({previous(2), 50, previous(0), previous(1), 7}),
           WithTokens({previous(3), previous(0)}), WithTokens({previous(0)})}));
  const std::vector<Tokens> expected = {
      {21, 31, 13}, {SampledToken::kNotFinite, 51, 22, 32, 8}, {33, 1}, {34}};
  EXPECT_EQ(drawn, expected);
}

TEST_P(Sampling, APreviousSampleCountsOnceMoreForPenalties) {
  Rows table(64, 64);  // Token 5 leads to itself, or to 6 if it loses more than 1.
  table[5][5] = 3, table[5][6] = 2;
  ASSERT_OK_AND_ASSIGN(CompiledCase compiled, CompileChain(table));
  const std::vector<Draw> draws = {
      {{}, {.presence_penalty = 1.5}},
      {{}, {.presence_penalty = 1.5}, {{9, 1}, {5, 0}}},
      {{}, {.repetition_penalty = 1.6}, {{9, 1}}},
      {{}, {.frequency_penalty = 0.6}, {{5, 1}}},
      {{}, {.frequency_penalty = 0.4}, {{5, 1}}},
      {{}, {.repetition_penalty = 1.4}, {{5, 1}}},
      {{}, {.presence_penalty = 1.5}},  // This row's token is an id, so nothing is added.
  };
  Tokens tokens(draws.size(), SampleOfPreviousStep(0));
  tokens.back() = 5;
  ASSERT_OK_AND_ASSIGN(
      const std::vector<Tokens> drawn,
      Pipeline(compiled.runner.executable(), {WithTokens({5}), WithTokens(tokens, draws)}));
  EXPECT_EQ(drawn[1], (Tokens{6, 6, 6, 6, 5, 5, 5}));
}

TEST_P(Sampling, APreviousSampleMayHaveBeenGivenAndIsPenalizedAfterItsBias) {
  Rows table(64, 64);  // Token 9 leads to 6, unless its own logit exceeds 2.
  table[9][6] = 2;
  ASSERT_OK_AND_ASSIGN(CompiledCase compiled, CompileChain(table));
  const std::vector<Draw> draws = {
      {.settings = {.repetition_penalty = 2}, .biases = {{9, 3}}},
      {.settings = {.repetition_penalty = 2}, .seen = {{9, 1}}, .biases = {{9, 5}}},
      {.settings = {.presence_penalty = -2},
       .biases = {{9, 5}},
       .mask = verify::MaskOf({6, 8}, 64)}};
  ASSERT_OK_AND_ASSIGN(const std::vector<Tokens> drawn,
                       Pipeline(compiled.runner.executable(),
                                {WithTokens({5}, {{.given_token = 9}}),
                                 WithTokens(Tokens(3, SampleOfPreviousStep(0)), draws)}));
  EXPECT_EQ(drawn, (std::vector<Tokens>{{9}, {6, 9, 6}}));
}

REPRISE_ON_EVERY_BACKEND(Sampling, .reference = true);
REPRISE_ON_EVERY_BACKEND(SamplingAlsoEager, .reference = true, .eager = true);
REPRISE_ON_EVERY_BACKEND(SamplingAgainstReference);

}  // namespace
}  // namespace reprise::conformance
