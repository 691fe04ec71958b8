// The passes, shared by all back ends, that turn a recorded program into a running one.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/graph/scratch_plan.h"

namespace reprise {

// The layout of the arena: one buffer with the scratch slots and then the back end's workspace. All
// graphs share it, because no scratch slot outlives a replay.
struct ArenaPlan {
  std::vector<Graph> graphs;         // Fused as the back end asks.
  std::vector<ScratchPlan> scratch;  // One for each graph.
  int64_t workspace_offset = 0;
  int64_t bytes = 0;
  int64_t request_bytes = 0;  // Backend::RequestBytes, which is not part of the arena.
};

// Allocates nothing, so it can tell whether a model will fit.
ArenaPlan PlanArena(const Backend& backend, std::span<const Graph> graphs,
                    const StepLimits& limits);

struct LinkedProgram {
  std::unique_ptr<Buffer> arena;
  std::unique_ptr<const Program> program;  // Fused, and with its scratch slots bound.
  std::unique_ptr<Executable> executable;
  int64_t request_bytes = 0;  // Backend::RequestBytes, allocated by the executable.
};

// Takes a program whose weights, KV pools and hidden slots are bound. Fuses it, gives it an arena,
// checks every binding and compiles it.
absl::StatusOr<LinkedProgram> Link(Backend& backend, Program program);

// The weights' slots of an unfused graph, in the groups that are uploaded together. A
// group is one slot, or the matrices of one FusedLinear if the back end stacks them.
std::vector<std::vector<SlotId>> UploadGroupsOf(const Backend& backend, const Graph& graph);

// Uploads the weights of one group, whose slots are all of `kind`. A vector is widened to FP32.
absl::StatusOr<std::vector<std::unique_ptr<Buffer>>> UploadGroup(
    Backend& backend, SlotKind kind, std::span<const WeightSource> sources);

}  // namespace reprise
