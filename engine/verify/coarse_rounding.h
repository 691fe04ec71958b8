// The error model of the roundings that `reference` repeats. It rounds as the back end does, so the
// two differ only where a value is close to halfway between two results.
#pragma once

#include <span>

#include "engine/backend/backend.h"

namespace reprise::verify {

// Updates the variances of a run of activations for their quantisation to integers.
void RoundToIntegers(std::span<const float> run, const Rounding& rounding,
                     std::span<float> variances);

// Rounds one head's key or value for an FP8 cache, and updates its variances.
void RoundToFp8(std::span<float> head, std::span<float> variances);

}  // namespace reprise::verify
