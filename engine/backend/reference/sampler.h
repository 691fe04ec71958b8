#pragma once

#include <cstdint>
#include <span>

#include "kernels/sampling.h"

namespace reprise::reference {

// The steps of kernels/sampling.h, one after another, over a sorted list of every token.
SampledToken Sample(std::span<const float> logits, const SamplingSettings& settings,
                    std::span<const SeenToken> seen, int32_t position);

}  // namespace reprise::reference
