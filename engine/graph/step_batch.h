// One step's work: a ragged batch of rows. Prefill and decode rows are not distinguished.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/delta_net.h"
#include "kernels/lora.h"
#include "kernels/sampling.h"

namespace reprise {

// A row's token is either a token id or, if negative, a reference to the token sampled by output
// `index` of the previous step. The reference lets a step be submitted before the host has seen
// the previous step's samples. A sample that failed counts as token 0.
constexpr int32_t SampleOfPreviousStep(int index) { return ~index; }
constexpr bool IsPreviousSample(int32_t token) { return token < 0; }
constexpr int PreviousSampleIndex(int32_t token) { return ~token; }

struct StepBatch {
  // One sequence's rows, which are consecutive and at consecutive positions. The spans follow each
  // other and cover every row.
  struct Span {
    int32_t first_row = 0;
    int32_t rows = 0;
    int32_t first_position = 0;
    // Position p, up to the last row's, lives in page pages[first_page + p / kPageTokens].
    // No span reads a page that another span of the same step writes. Stale cache contents at or
    // after first_position, such as the keys of a rejected draft, do not affect the result.
    int32_t first_page = 0;
    int32_t adapter = kNoAdapter;
  };

  // A row whose logits are sampled. A span may have any number of outputs.
  struct Output {
    int32_t row = 0;
    int32_t position = 0;  // The row's position in its sequence.
    // The distinct tokens that penalties apply to: seen[first_seen, first_seen + seen_count). If
    // the row's token is a SampleOfPreviousStep, `seen` does not count that occurrence yet, and the
    // sampler adds it as one more generated occurrence.
    int32_t first_seen = 0;
    int32_t seen_count = 0;
    SamplingSettings settings;
    // biases[first_bias, first_bias + bias_count): at most kMaxLogitBiases distinct tokens.
    int32_t first_bias = 0;
    int32_t bias_count = 0;
    // Where the mask of allowed tokens starts in `masks`. A mask has MaskWords(vocabulary) words.
    int32_t first_mask_word = kNoMask;
    // A token to score instead of sampling. It is returned as the sample, with exactly the
    // log-probabilities that it would have had if drawn. Of `settings`, only top_logprobs applies.
    int32_t given_token = kNotGiven;
  };

  std::vector<int32_t> tokens;  // One for each row.
  std::vector<Span> spans;      // One for each sequence.
  std::vector<int32_t> pages;   // The spans' page tables, concatenated.
  // The page tables for the pools of sliding layers, laid out like `pages`, or empty if `pages`
  // serves those too. An entry that lies wholly behind the window of its span's first row may name
  // any page of the pool, whose contents do not affect the result.
  std::vector<int32_t> window_pages;
  std::vector<StateUse> state_uses;  // One for each span. May be empty if no layer is recurrent.
  std::vector<Output> outputs;
  // Outputs refer to ranges of `seen`, `biases` and `masks`, and may share a range.
  std::vector<SeenToken> seen;
  std::vector<LogitBias> biases;
  std::vector<uint32_t> masks;  // Its words may be written late: see Executable::SubmitBody.

  int rows() const { return static_cast<int>(tokens.size()); }
  // The page tables of a KvWrite or Attention with this window.
  const std::vector<int32_t>& PagesFor(int window) const {
    return window > 0 && !window_pages.empty() ? window_pages : pages;
  }
};

}  // namespace reprise
