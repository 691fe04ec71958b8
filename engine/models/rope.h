#pragma once

#include <string_view>

#include "engine/checkpoint/config.h"
#include "engine/graph/weight_source.h"

namespace reprise {

// The one weight that is computed and not stored. All layers share it.
inline constexpr std::string_view kRopeFrequencies = "rope_frequencies";

// [1, head size / 2], in radians a position.
WeightSource RopeFrequencies(const ModelConfig& config);

}  // namespace reprise
