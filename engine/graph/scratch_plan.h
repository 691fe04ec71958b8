// Lays out a graph's scratch slots in one arena. Slots with disjoint lifetimes share memory.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/graph/program.h"

namespace reprise {

struct ScratchPlan {
  struct Placement {
    SlotId slot;
    Lifetime lifetime;
    int64_t offset = 0;
    int64_t bytes = 0;
  };
  std::vector<Placement> placements;  // One for each scratch slot that an op touches.
  int64_t bytes = 0;                  // The size of the arena.
};

ScratchPlan PlanScratch(const Graph& graph, const StepLimits& limits);

}  // namespace reprise
