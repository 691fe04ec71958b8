#include "engine/backend/cpu/matmul_tasks.h"

#include <algorithm>

namespace reprise::cpu {
namespace {

// Whether tasks of one panel would end sooner than tasks of a group. They keep more threads busy,
// but their tiles are narrow, which matters once there are rows enough for arithmetic to set the
// pace.
bool PanelsEndSooner(int64_t group_tasks, int64_t rows, int threads) {
  const double slowdown = rows <= 4 ? 1.1 : 1.5;
  return slowdown * static_cast<double>(CeilDiv(group_tasks * kGroupPanels, threads)) <
         static_cast<double>(CeilDiv(group_tasks, threads) * kGroupPanels);
}

}  // namespace

void ForEachMatmulPiece(ThreadPool& pool, MatmulSize size,
                        absl::FunctionRef<void(MatmulPiece)> visit) {
  const int64_t group_tasks = pool.nodes() * size.row_blocks * size.node_groups;
  const int64_t cuts =
      PanelsEndSooner(group_tasks, size.block_rows, pool.threads()) ? kGroupPanels : 1;
  const int64_t outputs = kGroupRows / cuts;
  // Groups vary fastest, because each of a group's panels is followed in memory by the next
  // group's.
  pool.Run(group_tasks * cuts, [&](int64_t task, int) {
    const int64_t cut = task / size.node_groups, block = cut / cuts;
    visit({.node = static_cast<int>(block / size.row_blocks),
           .node_group = task % size.node_groups,
           .row_block = block % size.row_blocks,
           .in_group = {cut % cuts * outputs, outputs}});
  });
}

void MatmulPart::Multiply(Range rows, const MatmulPiece& piece) const {
  const int nodes = product.layout.nodes;
  const int64_t first_group = product.columns.first / kGroupRows;
  const int64_t first_on_node =
      first_group + (piece.node + nodes - product.layout.NodeOf(first_group)) % nodes;
  const int64_t start = (first_on_node + piece.node_group * nodes) * kGroupRows;
  const int64_t first = std::max(start + piece.in_group.first, product.columns.first);
  const int64_t end = std::min(start + piece.in_group.end(), product.columns.end());
  if (first < end) kernel(product, MatmulTask(product, rows, {first, end - first}));
}

}  // namespace reprise::cpu
