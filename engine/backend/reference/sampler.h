// The reference sampler, written for clarity instead of speed.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/sampling.h"

namespace reprise::reference {

struct SampleRequest {
  SamplingSettings settings;
  int32_t position = 0;
  std::span<const SeenToken> seen;
  std::span<const LogitBias> biases;
  const uint32_t* mask = nullptr;
  int32_t given_token = kNotGiven;
};

// The steps of kernels/sampling.h, one after another, over a sorted list of every token.
SampledToken Sample(std::span<const float> logits, const SampleRequest& request);

}  // namespace reprise::reference
