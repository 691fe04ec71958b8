// One step's work: a ragged batch of rows. Prompts and running streams look alike in it.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/sampling.h"

namespace reprise {

// A row's token is an id, or stands for what output `index` of the step submitted just before
// sampled, which the host may not have seen yet. A sample that failed counts as token 0.
constexpr int32_t SampleOfPreviousStep(int index) { return ~index; }
constexpr bool IsPreviousSample(int32_t token) { return token < 0; }
constexpr int PreviousSampleIndex(int32_t token) { return ~token; }

struct StepBatch {
  // Consecutive rows at consecutive positions. The spans follow each other and cover every row.
  struct Span {
    int32_t first_row = 0;
    int32_t rows = 0;
    int32_t first_position = 0;
    // Position p, up to the last row's, lives in page pages[first_page + p / kPageTokens].
    // No span reads a page that another span of the same step writes. What the cache holds from
    // first_position on, such as the keys of a rejected draft, changes nothing.
    int32_t first_page = 0;
  };

  // A row whose logits are sampled. A span has none, one or many.
  struct Output {
    int32_t row = 0;
    int32_t position = 0;  // That row's.
    // The distinct tokens that penalties apply to: seen[first_seen, first_seen + seen_count). If
    // the row's token is a previous sample, it counts once more as output than it does there.
    int32_t first_seen = 0;
    int32_t seen_count = 0;
    SamplingSettings settings;
    // biases[first_bias, first_bias + bias_count): at most kMaxLogitBiases distinct tokens.
    int32_t first_bias = 0;
    int32_t bias_count = 0;
    // Where its mask starts in `masks`. A mask has MaskWords(vocabulary) words.
    int32_t first_mask_word = kNoMask;
    // A token to score. It comes back as the sample, with the log-probabilities, bit for bit, that
    // it would have had if it had been drawn. Only settings.top_logprobs matters then.
    int32_t given_token = kNotGiven;
  };

  std::vector<int32_t> tokens;  // One for each row.
  std::vector<Span> spans;      // One for each sequence.
  std::vector<int32_t> pages;
  std::vector<Output> outputs;
  // Outputs may share what is in these three.
  std::vector<SeenToken> seen;
  std::vector<LogitBias> biases;
  std::vector<uint32_t> masks;

  int rows() const { return static_cast<int>(tokens.size()); }
};

}  // namespace reprise
