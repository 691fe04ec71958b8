// Adapts a graph to a matrix whose columns are stored in another order.
#pragma once

#include "engine/graph/graph.h"

namespace reprise {

// Puts a Permute before the Linear or ExpertLinear that reads `matrix`, which no other op may read.
// Returns the new vector slot, to be bound to the matrix's WeightSource::column_order.
SlotId PermuteInputOf(SlotId matrix, Graph& graph);

}  // namespace reprise
