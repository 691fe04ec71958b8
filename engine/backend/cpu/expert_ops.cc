// Launches of the ops of a mixture of experts. A matmul's rows are sorted by expert, so each chosen
// expert's weights are read once, by the kernels that dense matmuls use.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/backend/cpu/matmul_tasks.h"
#include "engine/backend/cpu/plan.h"
#include "engine/graph/expert_shape.h"

namespace reprise::cpu {
namespace {

// A step's choices (see ExpertShape), sorted by expert. It lives in the workspace.
struct SortedChoices {
  static int64_t Words(const ExpertShape& shape, int64_t rows) {
    return RoundUp(2 * rows * shape.chosen + 2 * int64_t{shape.experts} + 1, 16);
  }

  SortedChoices(const ExpertShape& shape, int64_t rows, float* memory)
      : choices(reinterpret_cast<int32_t*>(memory)),
        places(choices + rows * shape.chosen),
        starts(places + rows * shape.chosen),
        used_experts(starts + shape.experts + 1) {}

  // Returns how many experts have a choice.
  int Sort(const ExpertShape& shape, const float* routes, int64_t count) const {
    const auto expert_of = [&](int64_t choice) {
      return static_cast<int>(routes[shape.RouteIndex(choice)]);
    };
    std::fill_n(starts, shape.experts + 1, 0);
    for (int64_t choice = 0; choice < count; ++choice) {
      places[choice] = starts[expert_of(choice)]++;
    }
    int used = 0;
    for (int expert = 0; expert < shape.experts; ++expert) {
      if (starts[expert] > 0) used_experts[used++] = expert;
    }
    std::exclusive_scan(starts, starts + shape.experts + 1, starts, 0);
    for (int32_t choice = 0; choice < count; ++choice) {
      places[choice] += starts[expert_of(choice)];
      choices[places[choice]] = choice;
    }
    return used;
  }

  int32_t* choices;  // By place in the sorted order.
  int32_t* places;   // By choice.
  int32_t* starts;   // Each expert's first place, and then the end.
  int32_t* used_experts;
};

int64_t PreparedFloats(const ExpertShape& shape, const StepLimits& limits) {
  return int64_t{limits.rows} * shape.chosen * PreparedStride(shape.depth);
}

class ExpertLaunch {
 public:
  ExpertLaunch(const op::FusedExpertLinear& op, const OpContext& context)
      : shape_(context.graph, op.linears[0]),
        x_{context.FloatsOf(op.linears[0].x), shape_.depth},
        routes_(context.FloatsOf(op.linears[0].routes)),
        sorted_(shape_, context.limits.rows, context.scratch.shared) {
    float* room = context.scratch.shared + SortedChoices::Words(shape_, context.limits.rows);
    for (const op::ExpertLinear& linear : op.linears) {
      const PanelLayout layout = context.LayoutOf(linear.weights);
      const MatmulKernels matmul = context.kernels->matmul(layout);
      if (inputs_.empty() || inputs_.back().prepare != matmul.prepare) {
        inputs_.push_back({matmul.prepare, {room, PreparedStride(shape_.depth)}});
        room += PreparedFloats(shape_, context.limits);
      }
      parts_.push_back({matmul.multiply,
                        {.weight = context.BytesOf(linear.weights),
                         .layout = layout,
                         .x = inputs_.back().rows.data,
                         .x_stride = inputs_.back().rows.width,
                         .bias = context.FloatsOrNull(linear.biases),
                         .out = context.FloatsOf(op.result()),
                         .out_rows = sorted_.choices}});
    }
    if (op.gate) {
      // One task stores the gate's product in `out`, and then combines it with the up projection's.
      parts_.back().product.epilogue = Product::Epilogue::kGate;
      parts_.back().product.gating = op.gate->gating;
      parts_.back().product.other = parts_.back().product.out;
    }
  }

  void operator()(const Step& step) const {
    const int64_t choices = int64_t{step.batch.rows()} * shape_.chosen;
    const int used = sorted_.Sort(shape_, routes_, choices);
    step.ForEachPieceOfRow(Extent::kBatch, int64_t{shape_.chosen} * shape_.depth, shape_.chosen,
                           [&](int64_t row, Range ranks, int) {
                             Prepare({row * shape_.chosen + ranks.first, ranks.count});
                           });
    // An expert that does not start at a group's edge reaches into one group more.
    const int64_t groups = shape_.columns % kGroupRows == 0
                               ? shape_.columns / kGroupRows
                               : CeilDiv(shape_.columns, kGroupRows) + 1;
    const int64_t node_groups = CeilDiv(groups, step.pool.nodes());
    const MatmulSize size = {.node_groups = used * node_groups,
                             .block_rows = choices / std::max(used, 1)};
    ForEachMatmulPiece(step.pool, size, [&](MatmulPiece piece) {
      // A piece has one group, because `size` asks for no long streams: experts are too small.
      const int expert = sorted_.used_experts[piece.node_groups.first / node_groups];
      piece.node_groups.first %= node_groups;
      Multiply(expert, piece);
    });
  }

 private:
  // Puts the input of each of these choices, which are of one row, at the choice's place.
  void Prepare(Range choices) const {
    for (const auto& [prepare, rows] : inputs_) {
      for (int64_t choice = choices.first; choice < choices.end(); ++choice) {
        float* to = rows[sorted_.places[choice]];
        if (choice == choices.first || choice % shape_.choices_per_input == 0) {
          prepare(x_[choice / shape_.choices_per_input], shape_.depth, {},
                  {0, RunsOf(shape_.depth)}, to);
        } else {
          std::copy_n(rows[sorted_.places[choice - 1]], rows.width, to);
        }
      }
    }
  }

  void Multiply(int expert, const MatmulPiece& piece) const {
    const Range rows = {sorted_.starts[expert],
                        sorted_.starts[expert + 1] - sorted_.starts[expert]};
    for (MatmulPart part : parts_) {
      part.product.columns = {int64_t{expert} * shape_.columns, shape_.columns};
      part.Multiply(rows, piece);
    }
  }

  ExpertShape shape_;
  Rows x_;
  const float* routes_;
  SortedChoices sorted_;
  std::vector<PreparedInput> inputs_;
  std::vector<MatmulPart> parts_;
};

// `order` has room for an index of each expert. `scales` may be null.
void RouteRow(const op::Route& op, std::span<const float> logits, const float* scales,
              int32_t* order, float* routes) {
  const auto key = [&](int32_t expert) {
    return std::pair(std::isnan(logits[expert]) ? INFINITY : -logits[expert], expert);
  };
  std::iota(order, order + logits.size(), 0);
  std::ranges::partial_sort(order, order + op.chosen, order + logits.size(), {}, key);
  const float largest = logits[order[0]];
  float sum = 0;
  for (int rank = 0; rank < op.chosen; ++rank) {
    routes[rank] = static_cast<float>(order[rank]);
    sum += routes[op.chosen + rank] = std::exp(logits[order[rank]] - largest);
  }
  if (!op.normalize) {
    sum = 0;
    for (const float logit : logits) sum += std::exp(logit - largest);
  }
  for (int rank = 0; rank < op.chosen; ++rank) {
    routes[op.chosen + rank] /= sum;
    if (scales != nullptr) routes[op.chosen + rank] *= scales[order[rank]];
  }
}

}  // namespace

Workspace WorkspaceOf(const op::Route& op, const WorkspaceInputs& inputs) {
  return {.thread_floats = inputs.graph.width(op.logits)};
}

Launch Resolve(const op::Route& op, const OpContext& context) {
  return [op, logits = context.RowsOf(op.logits), routes = context.RowsOf(op.out),
          scales = context.FloatsOrNull(op.scales), scratch = context.scratch](const Step& step) {
    constexpr int kWorkPerLogit = 8;
    step.ForEachRow(logits.extent, kWorkPerLogit * logits.width, [&](int64_t row, int thread) {
      RouteRow(op, {logits[row], static_cast<size_t>(logits.width)}, scales,
               reinterpret_cast<int32_t*>(scratch.Of(thread)), routes[row]);
    });
  };
}

// Encodings are not known yet, so each ExpertLinear gets room for a PreparedInput of its own.
Workspace WorkspaceOf(const op::FusedExpertLinear& op, const WorkspaceInputs& inputs) {
  const ExpertShape shape(inputs.graph, op.linears[0]);
  return {.shared_floats = SortedChoices::Words(shape, inputs.limits.rows) +
                           std::ssize(op.linears) * PreparedFloats(shape, inputs.limits)};
}

Launch Resolve(const op::FusedExpertLinear& op, const OpContext& context) {
  return ExpertLaunch(op, context);
}

Workspace WorkspaceOf(const op::ExpertLinear& op, const WorkspaceInputs& inputs) {
  return WorkspaceOf(op::FusedExpertLinear{.linears = {op}}, inputs);
}

Launch Resolve(const op::ExpertLinear& op, const OpContext& context) {
  return Resolve(op::FusedExpertLinear{.linears = {op}}, context);
}

Launch Resolve(const op::Combine& op, const OpContext& context) {
  return [kernels = context.kernels, x = context.RowsOf(op.x), routes = context.RowsOf(op.routes),
          out = context.RowsOf(op.out)](const Step& step) {
    const int64_t chosen = routes.width / 2;
    step.ForEachPieceOfRow(out.extent, x.width, out.width, [&](int64_t row, Range piece, int) {
      const auto [first, count] = piece;
      const float* weights = routes[row] + chosen;
      kernels->scale(x[row] + first, weights[0], count, out[row] + first);
      for (int64_t rank = 1; rank < chosen; ++rank) {
        kernels->add_scaled(x[row] + rank * out.width + first, weights[rank], count,
                            out[row] + first);
      }
    });
  };
}

}  // namespace reprise::cpu
