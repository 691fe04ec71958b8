// The workspace: temporary device memory that an op uses between its own launches.
#pragma once

#include <cstdint>

#include "engine/graph/program.h"

namespace reprise::cuda {

// How a Linear divides the workspace.
struct LinearWorkspace {
  void* x;             // The input, normalised or rounded: up to FP32 [rows, depth].
  void* spare_x;       // The second half of x's room, which a 16-bit input leaves free.
  float* products[2];  // Sums that wait for their epilogue: [rows, the weight's rows] each.
};

// The layout for a Linear that reads `x`, with weights of up to `columns` rows.
LinearWorkspace LinearWorkspaceOf(const Program& program, const Slot& x, int64_t columns);

int64_t WorkspaceBytes(const Graph& graph, const StepLimits& limits);

}  // namespace reprise::cuda
