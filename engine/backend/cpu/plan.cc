#include "engine/backend/cpu/plan.h"

#include <algorithm>
#include <variant>

#include "engine/backend/cpu/matrices.h"

namespace reprise::cpu {
namespace {

Workspace WorkspaceOfAny(const Op& any, const WorkspaceInputs& inputs) {
  return std::visit(
      [&](const auto& op) {
        if constexpr (requires { WorkspaceOf(op, inputs); }) {
          return WorkspaceOf(op, inputs);
        } else {
          return Workspace{};
        }
      },
      any);
}

}  // namespace

void Step::ForEachRow(Extent extent, int64_t width,
                      absl::FunctionRef<void(int64_t row, int thread)> visit) const {
  const int64_t rows = RowsOf(extent);
  const int64_t task_rows = std::max(CeilDiv(kTaskValues, width), rows / pool.threads() / 16);
  pool.Run(CeilDiv(rows, task_rows), [&](int64_t task, int thread) {
    const int64_t end = std::min(rows, (task + 1) * task_rows);
    for (int64_t row = task * task_rows; row < end; ++row) visit(row, thread);
  });
}

void Step::ForEachPieceOfRow(
    Extent extent, int64_t width, int64_t parts,
    absl::FunctionRef<void(int64_t row, Range piece, int thread)> visit) const {
  const int64_t rows = RowsOf(extent);
  const int64_t size = PieceSize(rows, parts, CeilDiv(kTaskValues * parts, width));
  if (size >= parts) {
    return ForEachRow(extent, width,
                      [&](int64_t row, int thread) { visit(row, {0, parts}, thread); });
  }
  pool.Run(CeilDiv(parts, size) * rows, [&](int64_t task, int thread) {
    visit(task % rows, PieceOf(parts, size, task / rows), thread);
  });
}

int64_t Step::PieceSize(int64_t items, int64_t size, int64_t multiple) const {
  const int64_t pieces = CeilDiv(pool.threads(), std::max<int64_t>(items, 1));
  return RoundUp(CeilDiv(size, pieces), multiple);
}

std::byte* OpContext::BytesOf(SlotId id) const { return CpuBuffer::At(bindings[id]); }

PanelLayout OpContext::LayoutOf(SlotId matrix) const {
  return LayoutOfLoaded(*bindings[matrix].buffer);
}

Norm OpContext::NormOf(const std::optional<op::RmsNorm>& norm) const {
  return norm ? Norm{FloatsOf(norm->weight), norm->epsilon} : Norm{};
}

int64_t WorkspaceBytes(const WorkspaceInputs& inputs) {
  int64_t floats = 0;
  for (const Op& op : inputs.graph.ops) {
    floats = std::max(floats, WorkspaceOfAny(op, inputs).Floats(inputs.threads));
  }
  return EncodedBytes(Encoding::kF32, floats);
}

Launches ResolveProgram(const Program& program, const Kernels& kernels, KvCacheType kv_cache_type,
                        int threads) {
  auto* base = reinterpret_cast<float*>(CpuBuffer::At(program.workspace));
  Launches launches;
  std::vector<Launch>* part = &launches.body;
  for (const Replay& replay : program.replays) {
    const Graph& graph = program.graphs[replay.graph];
    for (const Op& any : graph.ops) {
      const int64_t stride = WorkspaceOfAny(any, {graph, program.limits, threads}).thread_stride();
      const OpContext context{&kernels,       kv_cache_type,
                              graph,          replay.bindings,
                              program.limits, Scratch{base, stride, base + threads * stride}};
      if (std::holds_alternative<op::Sample>(any)) part = &launches.tail;
      part->push_back(std::visit([&](const auto& op) { return Resolve(op, context); }, any));
    }
  }
  return launches;
}

}  // namespace reprise::cpu
