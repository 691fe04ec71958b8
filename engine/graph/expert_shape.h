// The sizes of the ops that work on experts, as back ends need them.
#pragma once

#include <cstdint>

#include "engine/graph/graph.h"

namespace reprise {

// A "choice" is one row's use of one expert: choice row * chosen + rank. The op's result is then a
// matrix with a row for each choice, and so is its input unless that is shared.
struct ExpertShape {
  ExpertShape(const Graph& graph, const op::ExpertLinear& op)
      : experts(op.experts),
        chosen(static_cast<int>(graph.width(op.routes) / 2)),
        columns(static_cast<int>(graph[op.weights].shape.rows / experts)),
        depth(static_cast<int>(graph.width(op.weights))),
        choices_per_input(graph.width(op.x) == depth ? chosen : 1) {}

  // Where a choice's expert stands in the routes' values.
  int64_t RouteIndex(int64_t choice) const {
    return choice / chosen * 2 * chosen + choice % chosen;
  }

  int experts;
  int chosen;             // For each row.
  int columns;            // Of one choice's result.
  int depth;              // Of one choice's input.
  int choices_per_input;  // A choice's input is row choice / choices_per_input of [any, depth].
};

// The sizes of a Permute. Without routes, each row counts as having one choice, of expert 0.
struct PermuteShape {
  PermuteShape(const Graph& graph, const op::Permute& op)
      : chosen(op.routes ? static_cast<int>(graph.width(*op.routes) / 2) : 1),
        depth(static_cast<int>(graph.width(op.out) / chosen)),
        choices_per_input(graph.width(op.x) == depth ? chosen : 1) {}

  // As in ExpertShape.
  int chosen, depth, choices_per_input;
};

}  // namespace reprise
