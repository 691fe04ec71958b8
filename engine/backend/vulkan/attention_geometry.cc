#include "engine/backend/vulkan/attention_geometry.h"

#include <algorithm>
#include <bit>

#include "engine/base/status.h"
#include "kernels/vulkan/interface.h"

namespace reprise::vulkan {
namespace {

// Vulkan does not report how many workgroups a card runs at once, so attention is planned for a
// large card.
constexpr int kAttentionBlocks = 256;

// The buffer range that Vulkan guarantees.
constexpr int64_t kMaxPartialsBytes = int64_t{128} << 20;

// As PartialAt in kernels/vulkan/softmax.glsl lays a partial out.
int64_t BytesPerPartial(const AttentionGeometry& geometry) {
  return int64_t{geometry.kv_heads} * geometry.group * (geometry.head_size + 4) * sizeof(float);
}

int PartialsThatFit(const AttentionGeometry& geometry) {
  return std::min<int64_t>(kMaxPartials, kMaxPartialsBytes / BytesPerPartial(geometry));
}

}  // namespace

uint32_t HeadCapacityFor(int64_t head_size) {
  return std::bit_ceil<uint32_t>(
      std::clamp<int64_t>(head_size, kMinHeadCapacity, kMaxHeadCapacity));
}

absl::StatusOr<std::vector<AttentionGeometry>> PlannedGeometriesOf(const Features& features,
                                                                   std::span<const Graph> graphs) {
  ASSIGN_OR_RETURN(std::vector<AttentionGeometry> geometries, GeometriesOf(graphs));
  for (AttentionGeometry& geometry : geometries) {
    geometry.blocks = kAttentionBlocks;
    geometry.task_queries = features.f16_fragments ? kAttentionQueries
                                                   : kAttentionQueries * kMinHeadCapacity /
                                                         HeadCapacityFor(geometry.head_size);
    geometry.max_partials = PartialsThatFit(geometry);
  }
  return geometries;
}

int64_t PartialsBytes(const AttentionGeometry& geometry, const StepLimits& limits) {
  return std::min(MaxPartials(limits), PartialsThatFit(geometry)) * BytesPerPartial(geometry);
}

}  // namespace reprise::vulkan
