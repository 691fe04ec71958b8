// The Sample op with masks, biases and given tokens, against answers worked out in the tests.
#include <limits>

#include "tests/backend/conformance/sampling.h"

namespace reprise::conformance {
namespace {

using verify::MaskOf;

constexpr float kLargest = std::numeric_limits<float>::max();

std::vector<uint32_t> AllBut(const Tokens& dropped) {
  std::vector<uint32_t> mask = MaskOf(dropped, kVocabulary);
  for (uint32_t& word : mask) word = ~word;
  return mask;
}

TEST_P(Sampling, EachBitOfAMaskIsOneToken) {
  const Tokens tokens = {0, 1, 31, 32, 63, 64, 255, 256, 288, 300};
  std::vector<Draw> draws;
  for (const int32_t token : tokens) {
    std::vector<uint32_t> mask(10);
    mask[token >> 5] = 1U << (token & 31);
    mask[9] |= ~0U << 13;  // These are past the vocabulary, where the logits are largest.
    std::vector<float> logits = RandomLogits(320);
    std::fill(logits.begin() + kVocabulary, logits.end(), 100);
    draws.push_back({logits, {.temperature = token % 2 * 5.0F}, {}, kPosition, {}, mask});
  }
  EXPECT_EQ(Drawn(draws, kVocabulary), tokens);
}

// The masked token has the largest logit, and the noise, the bias and the penalties all favour it.
TEST_P(Sampling, NothingBringsBackAMaskedToken) {
  constexpr int32_t kMasked = 170, kAllowed = 299;
  std::vector<Draw> draws;
  for (const float allowed_logit : {-40.0F, -kLargest}) {
    for (const SamplingSettings& settings : std::initializer_list<SamplingSettings>{
             {},
             {.temperature = std::numeric_limits<float>::denorm_min()},
             {.temperature = kLargest},
             {.temperature = 1e30, .top_k = 50},
             {.temperature = 1, .top_p = 0},
             {.temperature = 1e30, .top_p = 0.99},
             {.temperature = 1, .min_p = 1},
             {.repetition_penalty = 1e-30, .presence_penalty = -2},
             {.temperature = 1, .repetition_penalty = 3e38, .frequency_penalty = 2}}) {
      Draw draw = {.logits = SixTokens(),
                   .settings = settings,
                   .seen = {{kMasked, 1}, {kAllowed, 9}},
                   .biases = {{kMasked, kLargest}},
                   .mask = MaskOf({kAllowed}, kVocabulary)};
      draw.logits[kAllowed] = allowed_logit;
      draws.push_back(Favouring(kMasked, draw));
    }
  }
  EXPECT_EQ(Drawn(draws), Tokens(draws.size(), kAllowed));
}

// Without the likeliest, the chances are 0.417, 0.25, 0.167, 0.1 and 0.067.
TEST_P(Sampling, CutsSeeOnlyWhatTheMaskAllows) {
  const auto expect_last_kept = [&](int rank, const SamplingSettings& settings) {
    ExpectCutBetween(kRanked[rank], kRanked[rank + 1],
                     {.logits = SixTokens(), .settings = settings, .mask = AllBut({kRanked[0]})});
  };
  expect_last_kept(2, {.temperature = 1, .top_k = 2});
  expect_last_kept(1, {.temperature = 1, .top_p = 0.41});
  expect_last_kept(2, {.temperature = 1, .top_p = 0.42});
  expect_last_kept(3, {.temperature = 1, .min_p = 0.39});  // 0.1 / 0.25 is 0.4.
  // A top_k of more than the mask allows.
  ExpectCutBetween(kRanked[4], kRanked[1],
                   {.logits = SixTokens(),
                    .settings = {.temperature = 1, .top_k = 5},
                    .mask = MaskOf({kRanked[2], kRanked[4]}, kVocabulary)});
}

// The noise belongs to a token's id, and not to its place among those that are allowed.
TEST_P(Sampling, AMaskThatAllowsTheWinnerChangesNothing) {
  std::vector<Draw> draws(10);
  for (size_t i = 0; i < draws.size(); ++i) {
    draws[i] = {RandomLogits(kVocabulary), {.seed = i, .temperature = 9, .top_logprobs = 4}};
  }
  const std::vector<SampledToken> free = Samples(draws);
  for (size_t i = 0; i < draws.size(); ++i) {
    draws[i].mask.assign(MaskWords(kVocabulary), free[i].token % 2 == 0 ? 0x55555555 : 0xaaaaaaaa);
  }
  EXPECT_OK(verify::CheckSameBits({}, {.samples = free}, {.samples = Samples(draws)}));
}

TEST_P(Sampling, AnEmptyMaskOrAMaskedNanFailsOnlyItsOwnRow) {
  std::vector<Draw> draws = {{SixTokens()},
                             {.logits = SixTokens(), .mask = MaskOf({}, kVocabulary)},
                             {.logits = SixTokens(),
                              .settings = {.temperature = 1, .top_k = 2, .top_logprobs = 1},
                              .mask = MaskOf({}, kVocabulary)},
                             {.logits = SixTokens(), .mask = AllBut({9})},
                             {.logits = SixTokens(), .given_token = 4},
                             {SixTokens()}};
  draws[3].logits[9] = draws[4].logits[9] = NAN;
  Tokens expected(draws.size(), SampledToken::kNotFinite);
  expected.front() = expected.back() = kRanked[0];
  EXPECT_EQ(Drawn(draws), expected);
}

TEST_P(Sampling, BiasesComeBeforePenaltiesAndTemperature) {
  std::vector<float> logits(kVocabulary, -9);
  logits[5] = 3, logits[6] = 2;
  const SamplingSettings halve = {.repetition_penalty = 2};
  EXPECT_EQ(Drawn({{.logits = logits, .biases = {{6, 0.9}}},
                   {.logits = logits, .biases = {{6, 1.1}}},
                   {.logits = logits, .biases = {{6, -100}, {5, -100}}},
                   {.logits = logits, .biases = {{300, 100}, {6, 50}}},
                   // (2 + 3) / 2 is less than 3, and 2 / 2 + 3 would be more.
                   {.logits = logits, .settings = halve, .seen = {{6, 0}}, .biases = {{6, 3}}},
                   {.logits = logits, .settings = halve, .seen = {{6, 0}}, .biases = {{6, 5}}}}),
            (Tokens{5, 6, 0, 300, 5, 6}));
  // (0.15 * 1.5 / 0.4)^2 is 0.32, and (0.15 / 0.4)^2 * 1.5 would be 0.21.
  ExpectCutBetween(kRanked[2], kRanked[3],
                   {.logits = SixTokens(),
                    .settings = {.temperature = 0.5, .min_p = 0.3},
                    .biases = {{kRanked[2], std::log(1.5F)}}});
}

TEST_P(Sampling, EveryOutputHasRoomForAMaskAndTheMostBiases) {
  constexpr int kSize = 2 * kMaxLogitBiases + 5;
  std::vector<Draw> draws;
  Tokens expected;
  for (int i = 0; i < kLimits.outputs; ++i) {
    Draw draw = {.logits = std::vector<float>(kSize), .mask = std::vector(MaskWords(kSize), ~0U)};
    for (int n = 0; n < kMaxLogitBiases; ++n) draw.biases.push_back({2 * n + i % 2, n / 64.0F});
    expected.push_back(draw.biases.back().token);
    draws.push_back(draw);
  }
  EXPECT_EQ(Drawn(draws), expected);
}

TEST_P(Sampling, AMaskReachesTheEndOfARealVocabulary) {
  const int32_t last = kQwenVocabulary - 1;
  const std::vector<float> logits = RandomLogits(kQwenRows);
  EXPECT_EQ(
      Drawn(
          {{.logits = logits, .mask = MaskOf({70001}, kQwenVocabulary)},
           {.logits = logits, .biases = {{last, 100}}, .mask = MaskOf({3, last}, kQwenVocabulary)}},
          kQwenVocabulary),
      (Tokens{70001, last}));
}

TEST_P(Sampling, LogprobsIgnoreMasksAndBiases) {
  const SampledToken sample = Samples({{.logits = SixTokens(),
                                        .settings = {.top_logprobs = 1},
                                        .biases = {{kRanked[3], 7}},
                                        .mask = AllBut({kRanked[0]})}})[0];
  EXPECT_EQ(sample.token, kRanked[3]);
  EXPECT_NEAR(sample.logprob, std::log(0.1), 4e-6);
  EXPECT_EQ(sample.top[0].token, kRanked[0]);
  EXPECT_NEAR(sample.top[0].logprob, std::log(0.4), 4e-6);
}

TEST_P(Sampling, AGivenTokenIsScoredWhateverTheSettings) {
  const std::vector<SampledToken> samples =
      Samples({{.logits = SixTokens(),
                .settings = {.temperature = 1, .top_k = 1, .top_logprobs = 2},
                .biases = {{kRanked[4], -100}},
                .mask = AllBut({kRanked[4]}),
                .given_token = kRanked[4]},
               {.logits = SixTokens(), .settings = {.top_logprobs = 0}, .given_token = 0},
               {.logits = SixTokens(), .settings = {.top_logprobs = 0}, .given_token = 7}});
  EXPECT_EQ(TokensOf(samples), (Tokens{kRanked[4], 0, 7}));
  EXPECT_NEAR(samples[0].logprob, std::log(0.06), 4e-6);
  EXPECT_EQ(samples[0].top[1].token, kRanked[1]);
  EXPECT_NEAR(samples[1].logprob, std::log(0.15), 4e-6);
  EXPECT_NEAR(samples[2].logprob, -45, 2e-5);
}

TEST_P(Sampling, AGivenTokenHasTheBitsThatItHadWhenItWasDrawn) {
  std::vector<Draw> draws = MixedDraws(2051);
  for (Draw& draw : draws) draw.settings.top_logprobs = kMaxTopLogprobs / 4;
  const std::vector<SampledToken> drawn = Samples(draws);
  for (size_t i = 0; i < draws.size(); ++i) {
    draws[i] = {.logits = draws[i].logits,
                .settings = {.top_logprobs = draws[i].settings.top_logprobs},
                .given_token = drawn[i].token};
  }
  EXPECT_OK(verify::CheckSameBits({}, {.samples = drawn}, {.samples = Samples(draws)}));
}

}  // namespace
}  // namespace reprise::conformance
