// The rotation frequencies of RoPE. Every kind of RoPE scaling is applied here, so back ends know
// of none.
#pragma once

#include <string_view>

#include "engine/checkpoint/config.h"
#include "engine/graph/weight_source.h"

namespace reprise {

// The name of the only weight that is computed instead of read from a file. All layers share it.
inline constexpr std::string_view kRopeFrequencies = "rope_frequencies";

// [1, head size / 2], in radians per position.
WeightSource RopeFrequencies(const ModelConfig& config);

}  // namespace reprise
