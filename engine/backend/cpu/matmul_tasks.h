// Cuts a dense or an expert matmul into tasks. A task takes a block of rows, and a piece of the
// weights (see kernels/cpu/panels.h): a group, a panel, or a few panels of different groups that
// follow each other in memory. Each thread's share of the tasks has the groups that lie on its own
// NUMA node.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "engine/backend/cpu/thread_pool.h"
#include "kernels/cpu/kernels.h"

namespace reprise::cpu {

struct MatmulSize {
  int64_t node_groups = 0;  // The most groups that one node has, in all of the op's weights.
  int64_t row_blocks = 1;
  int64_t block_rows = 1;  // Roughly.
  // If fewer than a group's, a task takes this many panels from each of several groups, so long as
  // that leaves enough tasks. It divides kGroupPanels.
  int stream_panels = kGroupPanels;
};

struct MatmulPiece {
  int node;
  Range node_groups;  // Counted among the groups on that node.
  int64_t row_block;
  Range in_group;  // Each group's rows to take, counted from its first.
};

// Calls `visit` for each piece, on the pool.
void ForEachMatmulPiece(ThreadPool& pool, MatmulSize size,
                        absl::FunctionRef<void(MatmulPiece)> visit);

// One weight matrix of an op.
struct MatmulPart {
  // Computes a piece, whose node_groups count from the group of the first of product.columns. Skips
  // what lies outside those columns.
  void Multiply(Range rows, const MatmulPiece& piece) const;

  decltype(MatmulKernels::multiply) kernel;
  Product product;
};

}  // namespace reprise::cpu
