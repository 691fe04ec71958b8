// Compares prompt_logprobs with those of Hugging Face transformers.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <vector>

#include "tests/engine/harness.h"
#include "tests/support/status_matchers.h"

namespace reprise {

struct ExpectedScores {
  std::vector<uint32_t> tokens;
  // For each position but the first, computed in FP32: the log-probability of the token there, and
  // that of the likeliest token.
  std::vector<double> logprobs, likeliest;
  double bf16_error = 0;  // The RMS error of transformers itself when it runs in BF16.
};

// A back end that rounds nothing must agree to FP32's precision. Any other must beat transformers
// in BF16, by a factor of two for each significant bit that it keeps beyond BF16's eight.
inline double AllowedError(const ExpectedScores& expected, const Rounding& rounding) {
  const int bits = std::min(rounding.with_bf16, rounding.attention);
  return bits == 24 ? 1e-4 : std::ldexp(expected.bf16_error, -std::max(bits - 8, 0));
}

// The model's weights must be BF16, and `rounding` that of the engine's back end.
inline void ExpectScores(Engine& engine, const Rounding& rounding, const ExpectedScores& expected) {
  const Event answer = Ask(engine, {.input = {.prompt_token_ids = expected.tokens},
                                    .max_tokens = 0,
                                    .prompt_logprobs = {{.top = 1}}});
  ASSERT_OK(*answer.end);
  ASSERT_EQ(answer.prompt_logprobs.size(), expected.logprobs.size());
  double squares = 0;
  for (size_t i = 0; i < expected.logprobs.size(); ++i) {
    const TokenScores& found = answer.prompt_logprobs[i];
    EXPECT_EQ(found.chosen.token_id, expected.tokens[i + 1]);
    squares += std::pow(found.chosen.logprob - expected.logprobs[i], 2) +
               std::pow(found.top.at(0).logprob - expected.likeliest[i], 2);
  }
  const double error = std::sqrt(squares / (2 * expected.logprobs.size()));
  const double allowed = AllowedError(expected, rounding);
  std::cout << "RMS error " << error << ", allowed " << allowed << "\n";
  EXPECT_LT(error, allowed);
}

}  // namespace reprise
