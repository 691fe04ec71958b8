// The CPU's sampler. It follows kernels/sampling.h in time linear in the vocabulary: only the
// tokens reported in SampledToken::top are sorted.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/token_sets.h"
#include "kernels/sampling.h"

namespace reprise::cpu {

struct SampleRequest {
  std::span<const float> logits;
  SamplingSettings settings;
  int32_t position = 0;
  std::span<const SeenToken> seen;  // Distinct tokens.
  std::optional<int32_t> newest;    // An output token that `seen` has not counted yet.
  std::span<const LogitBias> biases;
  const uint32_t* mask = nullptr;
  int32_t given_token = kNotGiven;
};

constexpr int64_t SamplerScratchFloats(int64_t vocabulary) { return 4 * vocabulary; }

// The passes over the row go through `for_each`, in pieces that depend on the row alone.
SampledToken Sample(const Kernels& kernels, const SampleRequest& request, float* scratch,
                    ForEachIndex for_each);

}  // namespace reprise::cpu
