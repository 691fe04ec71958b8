// Sampler settings, masks and biases for the synthetic steps of verification and tests.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/graph/step_batch.h"
#include "engine/verify/rows.h"

namespace reprise::verify {

// All that the sampler gets for one output, besides its logits and its position.
struct SamplerCase {
  SamplingSettings settings;
  std::vector<SeenToken> seen;
  std::vector<LogitBias> biases;
  std::vector<uint32_t> mask;  // Empty for none.
  int32_t given_token = kNotGiven;
};

// Applies `sampler_case` to batch.outputs[index].
void SetSamplerCase(StepBatch& batch, size_t index, const SamplerCase& sampler_case);

std::vector<uint32_t> MaskOf(const std::vector<int32_t>& allowed, int vocabulary);

// Greedy and plain sampling, and a case for each of top_k, top_p and min_p.
std::vector<SamplerCase> PlainSamplerCases();

// Cases with masks, biases, penalties and a given token. Ignoring any of those changes a sample.
std::vector<SamplerCase> SteeredSamplerCases(int vocabulary, Random& random);

}  // namespace reprise::verify
