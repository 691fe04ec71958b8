// What a made-up step asks of the sampler.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/graph/step_batch.h"
#include "engine/verify/rows.h"

namespace reprise::verify {

// All that the sampler gets for one output, besides its logits and its position.
struct Wish {
  SamplingSettings settings;
  std::vector<SeenToken> seen;
  std::vector<LogitBias> biases;
  std::vector<uint32_t> mask;  // Empty for none.
  int32_t given_token = kNotGiven;
};

// Makes `wish` that of batch.outputs[index].
void SetWish(StepBatch& batch, size_t index, const Wish& wish);

std::vector<uint32_t> MaskOf(const std::vector<int32_t>& allowed, int vocabulary);

// One for each of the sampler's cuts.
std::vector<Wish> PlainWishes();

// Masks, biases, penalties and a given token, each of which decides what is sampled.
std::vector<Wish> SteeredWishes(int vocabulary, Random& random);

}  // namespace reprise::verify
