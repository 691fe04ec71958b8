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

// How tasks divide the weights.
struct Cut {
  int64_t panels;  // Of each group.
  int64_t groups;
};

Cut ChooseCut(const MatmulSize& size, const ThreadPool& pool) {
  const int64_t group_tasks = pool.nodes() * size.row_blocks * size.node_groups;
  if (size.stream_panels < kGroupPanels) {
    // More groups make longer streams, as a task that reads a gate and then an up projection needs.
    // But each thread needs several tasks for them to even out.
    constexpr int64_t kTasksPerThread = 8, kMaxGroups = 8;
    const int64_t groups =
        group_tasks * kGroupPanels / size.stream_panels / pool.threads() / kTasksPerThread;
    if (groups > 1) return {size.stream_panels, std::min(groups, kMaxGroups)};
  }
  return {PanelsEndSooner(group_tasks, size.block_rows, pool.threads()) ? 1 : kGroupPanels, 1};
}

}  // namespace

void ForEachMatmulPiece(ThreadPool& pool, MatmulSize size,
                        absl::FunctionRef<void(MatmulPiece)> visit) {
  const Cut cut = ChooseCut(size, pool);
  const int64_t streams = kGroupPanels / cut.panels, outputs = cut.panels * kPanelRows;
  const int64_t spans = CeilDiv(size.node_groups, cut.groups);
  // Groups vary fastest, because each of a group's panels is followed in memory by the next
  // group's.
  pool.Run(pool.nodes() * size.row_blocks * streams * spans, [&](int64_t task, int) {
    const int64_t stream = task / spans, block = stream / streams;
    visit({.node = static_cast<int>(block / size.row_blocks),
           .node_groups = PieceOf(size.node_groups, cut.groups, task % spans),
           .row_block = block % size.row_blocks,
           .in_group = {stream % streams * outputs, outputs}});
  });
}

void MatmulPart::Multiply(Range rows, const MatmulPiece& piece) const {
  const int nodes = product.layout.nodes;
  const int64_t first_group = product.columns.first / kGroupRows;
  const int64_t first_on_node =
      first_group + (piece.node + nodes - product.layout.NodeOf(first_group)) % nodes;
  for (int64_t group = piece.node_groups.first; group < piece.node_groups.end(); ++group) {
    const int64_t start = (first_on_node + group * nodes) * kGroupRows;
    const int64_t first = std::max(start + piece.in_group.first, product.columns.first);
    const int64_t end = std::min(start + piece.in_group.end(), product.columns.end());
    if (first >= end) continue;
    MatmulTask task(product, rows, {first, end - first});
    task.in_long_stream = piece.node_groups.count > 1;
    kernel(product, task);
  }
}

}  // namespace reprise::cpu
