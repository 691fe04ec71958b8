// Turns an op, with one replay's bindings and one bucket's size, into dispatches of shaders.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/backend/gpu/buckets.h"
#include "engine/backend/vulkan/memory.h"
#include "engine/backend/vulkan/pipelines.h"
#include "engine/graph/program.h"

namespace reprise::vulkan {

// Up to this many rows, Linear takes the matrix-vector shader. Tiles would be too few to fill a
// card.
inline constexpr int kMaxMatvecRows = 64;

// What the request slots are bound to.
struct RequestBuffers {
  Range step;  // A DeviceStep.
  // The grids of attention's two dispatches, which follow the step's plan and not its bucket.
  Range attention_grid;
  Range fold_grid;
  Range samples;
  Range previous_samples;
};

struct Dispatch {
  Variant variant;
  // By binding. An empty one is not read, and the step is bound in its place.
  std::array<Range, kBindings> buffers;
  PushConstants constants;
  int64_t workgroups = 0;
  std::optional<Range> grid;  // In place of `workgroups`.
  // An estimate of one workgroup's cost, in floating-point operations. A workgroup that waits for
  // memory counts the operations that a card could have done in that time.
  int64_t workgroup_work = 0;
  int64_t chunk_work = 0;  // Attention's instead: the cost of each chunk of a workgroup's task.
};

// Dispatches that may run together. Each stage of an op follows the one before.
using Stage = std::vector<Dispatch>;

// One replay at one size.
struct Site {
  const Card& card;
  const Program& program;
  const Graph& graph;
  const Bindings& bindings;
  const RequestBuffers& request;
  Bucket bucket;

  // Of a vector, hidden, scratch or KV pool slot.
  Range RangeOf(SlotId id) const;
  Range WorkspaceOf(const Op& op) const;
};

// Nothing if the op has no rows at this size.
std::vector<Stage> Lower(const Site& site, const Op& op);

// What an op needs between its own stages.
int64_t WorkspaceBytes(const Graph& graph, const Op& op, const StepLimits& limits);

// Fails for a shape that the shaders or the card cannot take.
absl::Status CheckSupported(const Card& card, const Graph& graph, const StepLimits& limits);

}  // namespace reprise::vulkan
