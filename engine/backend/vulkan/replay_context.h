// Where an op finds its memory and its sizes, in one replay and one bucket.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "engine/backend/gpu/attention_plan.h"
#include "engine/backend/gpu/buckets.h"
#include "engine/backend/vulkan/memory.h"
#include "engine/graph/program.h"
#include "kernels/vulkan/interface.h"

namespace reprise::vulkan {

// The indirect grids of attention's two dispatches, whose sizes depend on the step's attention plan
// and not on its bucket.
struct AttentionGrids {
  VkDispatchIndirectCommand tasks;
  VkDispatchIndirectCommand folds;
};

// What the request slots are bound to.
struct RequestBuffers {
  Range step;                                     // A DeviceStep.
  std::span<const AttentionGeometry> geometries;  // Those of `step`.
  Range grids;                                    // An AttentionGrids for each geometry.
  Range samples;
  Range previous_samples;
};

struct ReplayContext {
  const Card& card;
  const Program& program;
  const Graph& graph;
  const Bindings& bindings;
  const RequestBuffers& request;
  Bucket bucket;

  // The memory of any slot but a matrix or a request slot.
  Range RangeOf(SlotId id) const {
    const Binding& binding = bindings[id];
    return DeviceBuffer::RangeOf(binding, graph[id].kind == SlotKind::kKvPool
                                              ? binding.buffer->description().bytes
                                              : program.limits.BytesOf(graph[id]));
  }
  Range RangeOf(std::optional<SlotId> id) const { return id ? RangeOf(*id) : Range(); }

  uint WidthOf(SlotId id) const { return static_cast<uint>(graph.width(id)); }
  // The section of the step that says how many of a slot's rows are live.
  uint SectionOf(SlotId id) const {
    return graph[id].extent == Extent::kOutputs ? kStepOutputs : kStepRows;
  }
  // The most rows that a slot has in this bucket.
  int64_t RowsOf(SlotId id) const {
    return SectionOf(id) == kStepRows ? bucket.rows : bucket.outputs;
  }
};

}  // namespace reprise::vulkan
