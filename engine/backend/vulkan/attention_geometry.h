// How the shaders take heads of each size, and the attention plans that follow from that.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/backend/gpu/attention_plan.h"
#include "engine/backend/vulkan/features.h"

namespace reprise::vulkan {

// The head size for which the shaders of attention, RoPE and the KV write are compiled.
uint32_t HeadCapacityFor(int64_t head_size);

// The results of GeometriesOf, with this back end's choices.
absl::StatusOr<std::vector<AttentionGeometry>> PlannedGeometriesOf(const Features& features,
                                                                   std::span<const Graph> graphs);

// The memory for the partials of one attention op.
int64_t PartialsBytes(const AttentionGeometry& geometry, const StepLimits& limits);

}  // namespace reprise::vulkan
