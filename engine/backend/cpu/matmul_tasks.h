// Cuts a dense or an expert matmul into tasks. A task takes a block of rows, and one group of the
// weights (see kernels/cpu/panels.h) or one of its panels. Each thread's share of the tasks has the
// groups that lie on its own NUMA node.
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
};

struct MatmulPiece {
  int node;
  int64_t node_group;  // Counts the groups on that node.
  int64_t row_block;
  Range in_group;  // The group's rows to take, counted from its first.
};

// Calls `visit` for each piece, on the pool.
void ForEachMatmulPiece(ThreadPool& pool, MatmulSize size,
                        absl::FunctionRef<void(MatmulPiece)> visit);

// One weight matrix of an op.
struct MatmulPart {
  // Computes a piece, whose node_group counts from the group of the first of product.columns. Does
  // nothing if the piece lies outside those columns.
  void Multiply(Range rows, const MatmulPiece& piece) const;

  decltype(MatmulKernels::multiply) kernel;
  Product product;
};

}  // namespace reprise::cpu
