// The pass that replaces groups of plain ops by the fused ops of ops.h.
#pragma once

#include "engine/graph/graph.h"

namespace reprise {

// The fused ops that a back end implements.
struct Fusions {
  // Every Linear becomes part of an op::FusedLinear, and the experts' gate an
  // op::FusedExpertLinear.
  bool linear = false;
  bool rope_kv_write = false;  // RoPE and the KV write become an op::FusedRopeKvWrite.
};

// Returns the same computation over the same slots, so bindings made for `graph` stay valid.
Graph Fuse(const Graph& graph, Fusions fusions);

}  // namespace reprise
