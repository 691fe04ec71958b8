// Launches of matmuls. One job normalises and converts the input rows, and a second multiplies.
#include <algorithm>

#include "engine/backend/cpu/matmul_tasks.h"
#include "engine/backend/cpu/plan.h"

namespace reprise::cpu {
namespace {

int64_t PreparedFloats(const Graph& graph, const StepLimits& limits, SlotId x) {
  return limits.RowsOf(graph[x]) * PreparedStride(graph.width(x));
}

class LinearLaunch {
 public:
  LinearLaunch(const op::FusedLinear& op, const OpContext& context)
      : x_(context.RowsOf(op.input())), norm_(context.NormOf(op.norm)) {
    for (const op::Linear& linear : op.linears) AddPart(linear, context);
    Product& last = parts_.back().product;
    if (op.gate) {
      // One task stores the gate's product in `out`, and then combines it with the up projection's.
      last.other = last.out = parts_.front().product.out = context.FloatsOf(op.gate->out);
      last.epilogue = Product::Epilogue::kGate;
      last.gating = op.gate->gating;
      node_groups_ = last.layout.node_groups();
    } else if (op.residual) {
      last.out = context.FloatsOf(op.residual->out);
      last.other = context.FloatsOf(op.residual->a);
      last.epilogue = Product::Epilogue::kAdd;
    } else {
      for (size_t i = 0; i < parts_.size(); ++i) {
        parts_[i].product.out = context.FloatsOf(op.linears[i].out);
      }
    }
  }

  void operator()(const Step& step) const {
    const int64_t rows = step.RowsOf(x_.extent);
    step.ForEachPieceOfRow(x_.extent, x_.width, RunsOf(x_.width),
                           [&](int64_t row, Range runs, int) {
                             for (const PreparedInput& input : inputs_)
                               input.prepare(x_[row], x_.width, norm_, runs, input.rows[row]);
                           });
    if (rows == 0) return;
    const int64_t blocks = RowBlocks(rows, step.pool.threads() / step.pool.nodes());
    const MatmulSize size = {node_groups_, blocks, rows / blocks,
                             rows == 1 ? lone_row_panels_ : kGroupPanels};
    ForEachMatmulPiece(step.pool, size, [&](MatmulPiece piece) {
      const int64_t first = rows * piece.row_block / blocks;
      Multiply({first, rows * (piece.row_block + 1) / blocks - first}, piece);
    });
  }

 private:
  void AddPart(const op::Linear& linear, const OpContext& context) {
    const PanelLayout layout = context.LayoutOf(linear.weight);
    const MatmulKernels matmul = context.kernels->matmul(layout);
    auto input = std::ranges::find(inputs_, matmul.prepare, &PreparedInput::prepare);
    if (input == inputs_.end()) {
      const int64_t taken =
          std::ssize(inputs_) * PreparedFloats(context.graph, context.limits, linear.x);
      const Rows rows = {context.scratch.shared + taken, PreparedStride(x_.width)};
      input = inputs_.insert(input, {matmul.prepare, rows});
    }
    parts_.push_back({matmul.multiply,
                      {.weight = context.BytesOf(linear.weight),
                       .layout = layout,
                       .x = input->rows.data,
                       .x_stride = input->rows.width,
                       .bias = context.FloatsOrNull(linear.bias)}});
    node_groups_ += layout.node_groups();
    lone_row_panels_ = std::max(lone_row_panels_, matmul.lone_row_panels);
  }

  // How many blocks to cut the rows into. Every block reads all the weights, so rows are cut only
  // to keep a block in the last-level cache, or to give each thread work.
  int64_t RowBlocks(int64_t rows, int node_threads) const {
    constexpr int64_t kBlockValues = int64_t{1} << 20;
    constexpr int64_t kMinRows = 32;
    const int64_t wanted =
        std::max(CeilDiv(rows * x_.width, kBlockValues), CeilDiv(4 * node_threads, node_groups_));
    return std::min(wanted, CeilDiv(rows, kMinRows));
  }

  // The piece's node_groups count through the groups of all parts in order. With a gate, they
  // select the same groups of both parts.
  void Multiply(Range rows, MatmulPiece piece) const {
    const bool gated = parts_.back().product.epilogue == Product::Epilogue::kGate;
    for (const MatmulPart& part : parts_) {
      if (piece.node_groups.end() <= 0) return;
      part.Multiply(rows, piece);
      if (!gated) piece.node_groups.first -= part.product.layout.node_groups();
    }
  }

  Rows x_;
  Norm norm_;
  std::vector<PreparedInput> inputs_;
  std::vector<MatmulPart> parts_;
  int64_t node_groups_ = 0;
  int lone_row_panels_ = 1;
};

}  // namespace

// Encodings are not known yet, so each Linear gets room for a PreparedInput of its own.
Workspace WorkspaceOf(const op::FusedLinear& op, const WorkspaceInputs& inputs) {
  return {.shared_floats =
              std::ssize(op.linears) * PreparedFloats(inputs.graph, inputs.limits, op.input())};
}

Launch Resolve(const op::FusedLinear& op, const OpContext& context) {
  return LinearLaunch(op, context);
}

Workspace WorkspaceOf(const op::Linear& op, const WorkspaceInputs& inputs) {
  return WorkspaceOf(op::FusedLinear{.linears = {op}}, inputs);
}

Launch Resolve(const op::Linear& op, const OpContext& context) {
  return Resolve(op::FusedLinear{.linears = {op}}, context);
}

}  // namespace reprise::cpu
