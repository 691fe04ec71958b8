#pragma once

#include "engine/graph/graph.h"

namespace reprise {

// The fused ops that a back end has.
struct Fusions {
  bool linear = false;         // Every Linear becomes part of an op::FusedLinear.
  bool rope_kv_write = false;  // op::FusedRopeKvWrite.
};

// The same computation over the same slots, so bindings of `graph` hold for the result too.
Graph Fuse(const Graph& graph, Fusions fusions);

}  // namespace reprise
