// What a made-up step asks of the sampler.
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

// Makes `sampler_case` that of batch.outputs[index].
void SetSamplerCase(StepBatch& batch, size_t index, const SamplerCase& sampler_case);

std::vector<uint32_t> MaskOf(const std::vector<int32_t>& allowed, int vocabulary);

// One for each of the sampler's cuts.
std::vector<SamplerCase> PlainSamplerCases();

// Masks, biases, penalties and a given token, each of which decides what is sampled.
std::vector<SamplerCase> SteeredSamplerCases(int vocabulary, Random& random);

}  // namespace reprise::verify
