// A program describes a whole step: graphs, and the order and bindings with which to replay them.
// It is all that a back end learns about a model.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "engine/graph/bindings.h"
#include "engine/graph/graph.h"

namespace reprise {

// Upper bounds on the size of one step. Buffers are allocated for these sizes.
struct StepLimits {
  int rows = 0;
  int sequences = 0;
  int outputs = 0;  // Sampled rows. Each has room for a mask and for kMaxLogitBiases biases.
  int context = 0;  // Positions in one sequence.
  int states = 0;   // In the pool of each recurrent layer.
  // The capacity of StepBatch::seen. No vocabulary may be larger, so one output's tokens always
  // fit.
  static constexpr int kSeenTokens = 1 << 20;

  // The size of a slot that is bound to a plain buffer, in the largest step.
  int64_t RowsOf(const Slot& slot) const;
  int64_t BytesOf(const Slot& slot) const;
};

// One run of a graph within a step, such as one layer.
struct Replay {
  int graph;  // An index into Program::graphs.
  Bindings bindings;
};

struct Program {
  std::vector<Graph> graphs;
  std::vector<Replay> replays;  // In the order in which they run.
  StepLimits limits;
  // The part of the scratch arena reserved for the back end (Backend::WorkspaceBytes).
  Binding workspace;
};

// Checks that every slot in use is bound to a buffer of its kind and shape, and that nothing that
// an op writes overlaps anything else that is still needed.
absl::Status CheckBindings(const Program& program);

}  // namespace reprise
