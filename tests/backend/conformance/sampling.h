// The fixture and helpers for tests of the Sample op. Besides what a test expects, Run compares
// every sample with `reference`.
#pragma once

#include <algorithm>
#include <cmath>

#include "engine/verify/sampler_cases.h"
#include "tests/backend/conformance/conformance.h"

namespace reprise::conformance {

using Tokens = std::vector<int32_t>;

inline constexpr int kPosition = 11;
inline constexpr int kVocabulary = 301;
inline constexpr int kQwenVocabulary = 151669, kQwenRows = 151936;

// One row of logits, and all else that the sampler gets for it.
struct Draw {
  std::vector<float> logits;
  SamplingSettings settings;
  std::vector<SeenToken> seen;
  int position = kPosition;
  std::vector<LogitBias> biases;
  std::vector<uint32_t> mask;  // Empty for none.
  int32_t given_token = kNotGiven;
};

// Token ids for WithChances, likeliest first. They are far apart, and include both ends of the
// vocabulary.
inline constexpr int32_t kRanked[] = {170, 300, 0, 64, 31, 255};

// Logits that give token kRanked[i] the probability chances[i]. No other token is likely enough to
// be drawn.
inline std::vector<float> WithChances(const std::vector<float>& chances) {
  std::vector<float> logits(kVocabulary, -40);
  for (size_t i = 0; i < chances.size(); ++i) logits[kRanked[i]] = 5 + std::log(chances[i]);
  return logits;
}

inline std::vector<float> SixTokens() { return WithChances({0.4, 0.25, 0.15, 0.1, 0.06, 0.04}); }

// Picks a seed whose noise favours `token` so much that it wins, unless a filter drops it or its
// probability is far below `chance`.
inline Draw Favouring(int32_t token, Draw draw, double chance = 0.02) {
  while (UniformNoise(draw.settings.seed, draw.position, token) < 1 - chance / 200) {
    ++draw.settings.seed;
  }
  return draw;
}

// A row and an output for each draw, each in a sequence of its own.
inline StepBatch BatchOf(const std::vector<Draw>& draws) {
  Step step;
  for (const Draw& draw : draws) step.push_back({static_cast<int>(step.size()), draw.position, 1});
  verify::Random random(4);
  StepBatch batch = verify::Sequences(step, random).Batch(step);
  for (size_t i = 0; i < draws.size(); ++i) {
    const Draw& d = draws[i];
    verify::SetSamplerCase(batch, i, {d.settings, d.seen, d.biases, d.mask, d.given_token});
  }
  return batch;
}

inline Tokens TokensOf(const std::vector<SampledToken>& samples) {
  Tokens tokens(samples.size());
  std::ranges::transform(samples, tokens.begin(), &SampledToken::token);
  return tokens;
}

class Sampling : public Conformance {
 protected:
  static constexpr StepLimits kLimits = {.rows = 20, .sequences = 20, .outputs = 20, .context = 64};

  // Runs the draws in one step. Logits past `vocabulary`, if it is given, are padding.
  std::vector<SampledToken> Samples(const std::vector<Draw>& draws, int vocabulary = 0) {
    absl::StatusOr<StepResult> result = Run(draws, vocabulary);
    EXPECT_OK(result);
    return result.ok() ? result->samples : std::vector<SampledToken>(draws.size());
  }

  Tokens Drawn(const std::vector<Draw>& draws, int vocabulary = 0) {
    return TokensOf(Samples(draws, vocabulary));
  }

  // Expects the draw's filters to keep the token `kept` and to drop the token `dropped`.
  void ExpectCutBetween(int32_t kept, int32_t dropped, const Draw& draw, double chance = 0.02,
                        int vocabulary = 0) {
    const Tokens tokens =
        Drawn({Favouring(kept, draw, chance), Favouring(dropped, draw, chance)}, vocabulary);
    EXPECT_EQ(tokens[0], kept);
    EXPECT_NE(tokens[1], dropped);
  }

  // Expects `settings` to keep exactly the first `count` tokens of kRanked.
  void ExpectKeeps(int count, const std::vector<float>& logits, const SamplingSettings& settings) {
    SCOPED_TRACE(Cat("min_p ", settings.min_p, ", top_k ", settings.top_k, ", top_p ",
                     settings.top_p, ", temperature ", settings.temperature));
    ExpectCutBetween(kRanked[count - 1], kRanked[count], {logits, settings});
  }

  absl::StatusOr<StepResult> Run(const std::vector<Draw>& draws, int vocabulary) {
    Rows logits(std::ssize(draws), std::ssize(draws[0].logits));
    for (int r = 0; r < logits.count; ++r) std::ranges::copy(draws[r].logits, logits[r].begin());
    Case c;
    const SlotId input = c.Input("logits", logits.width, Extent::kOutputs);
    c.Sample(input, vocabulary > 0 ? vocabulary : logits.width);
    ASSIGN_OR_RETURN(CompiledCase compiled, Compile(std::move(c), kLimits));
    return compiled.harness.Check(compiled.runner, BatchOf(draws), {{input, logits}});
  }

  // A model in which a row's logits are the row of `table` for its token.
  absl::StatusOr<CompiledCase> CompileChain(const Rows& table) {
    Case c;
    c.Sample(c.GatherOutputs(c.Embed(c.NewMatrix(table, Encoding::kF32))), table.width);
    return Compile(std::move(c), kLimits);
  }

  std::vector<float> RandomLogits(int count) {
    std::vector<float> logits(count);
    for (float& logit : logits) logit = 4 * (random_.Signed() + random_.Signed());
    return logits;
  }

  // Draws with a variety of settings, masks, biases and given tokens.
  std::vector<Draw> MixedDraws(int vocabulary) {
    std::vector<Draw> draws;
    for (const SamplingSettings& settings : std::initializer_list<SamplingSettings>{
             {.top_logprobs = 3},
             {.seed = 0, .temperature = 1, .top_logprobs = 0},
             {.seed = ~uint64_t{0}, .temperature = 2},
             {.seed = 5, .temperature = 0.6, .top_k = 20, .top_p = 0.95, .top_logprobs = 20},
             {.seed = 6, .temperature = 1.5, .min_p = 0.05},
             {.seed = 7, .temperature = 1, .top_p = 0.8, .repetition_penalty = 1.5}}) {
      const auto index = static_cast<int>(draws.size());
      draws.push_back({RandomLogits(vocabulary), settings, {}, 9 * index});
      for (int token = index; token < vocabulary; token += 3) {
        draws.back().seen.push_back({token, token % 2});
      }
    }
    if (vocabulary == 1) return draws;
    for (const auto& [settings, seen, biases, mask, given] :
         verify::SteeredSamplerCases(vocabulary, random_)) {
      draws.push_back({RandomLogits(vocabulary), settings, seen, kPosition, biases, mask, given});
    }
    return draws;
  }
};

}  // namespace reprise::conformance
