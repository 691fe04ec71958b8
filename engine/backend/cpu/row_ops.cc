// Launches of the ops that take each row by itself.
#include <algorithm>

#include "engine/backend/cpu/plan.h"
#include "engine/graph/expert_shape.h"
#include "kernels/cpu/sampler.h"
#include "kernels/previous_row.h"

namespace reprise::cpu {
namespace {

SampleRequest RequestOf(const Step& step, int64_t index, std::span<const float> logits) {
  const StepBatch::Output& output = step.batch.outputs[index];
  SampleRequest request{
      .logits = logits,
      .settings = output.settings,
      .position = output.position,
      .seen = std::span(step.batch.seen).subspan(output.first_seen, output.seen_count),
      .biases = std::span(step.batch.biases).subspan(output.first_bias, output.bias_count),
      .given_token = output.given_token};
  if (output.first_mask_word != kNoMask) request.mask = &step.batch.masks[output.first_mask_word];
  if (IsPreviousSample(step.batch.tokens[output.row])) request.newest = step.tokens[output.row];
  return request;
}

}  // namespace

Launch Resolve(const op::Embed& op, const OpContext& context) {
  return [table = context.BytesOf(op.table), layout = context.LayoutOf(op.table),
          out = context.RowsOf(op.out)](const Step& step) {
    step.ForEachRow(out.extent, out.width, [&](int64_t row, int) {
      UnpackRow(layout, table, step.tokens[row], out[row]);
    });
  };
}

Launch Resolve(const op::GatherOutputs& op, const OpContext& context) {
  return [x = context.RowsOf(op.x), out = context.RowsOf(op.out)](const Step& step) {
    step.ForEachRow(out.extent, out.width, [&](int64_t row, int) {
      std::copy_n(x[step.batch.outputs[row].row], out.width, out[row]);
    });
  };
}

Launch Resolve(const op::Permute& op, const OpContext& context) {
  return [shape = PermuteShape(context.graph, op), x = context.RowsOf(op.x),
          orders = context.FloatsOf(op.order), routes = context.FloatsOrNull(op.routes),
          out = context.RowsOf(op.out)](const Step& step) {
    step.ForEachRow(out.extent, out.width, [&](int64_t row, int) {
      for (int64_t rank = 0; rank < shape.chosen; ++rank) {
        const auto expert =
            static_cast<int64_t>(routes != nullptr ? routes[2 * row * shape.chosen + rank] : 0);
        const float* order = orders + expert * shape.depth;
        const float* from = x[row] + rank / shape.choices_per_input * shape.depth;
        std::transform(order, order + shape.depth, out[row] + rank * shape.depth,
                       [=](float column) { return from[static_cast<int64_t>(column)]; });
      }
    });
  };
}

Launch Resolve(const op::PreviousRow& op, const OpContext& context) {
  const PreviousRows rows = {
      static_cast<int>(context.graph.width(op.states) / PreviousRows::kStateRows),
      context.FloatsOrNull(op.x), context.FloatsOf(op.states),
      op.out ? context.FloatsOf(*op.out) : nullptr};
  return [rows](const Step& step) {
    constexpr int kTaskColumns = 256;
    const int64_t pieces = CeilDiv(rows.width, kTaskColumns);
    step.pool.Run(std::ssize(step.batch.spans) * pieces, [&](int64_t task, int) {
      const StepBatch::Span& span = step.batch.spans[task / pieces];
      const int first = static_cast<int>(task % pieces) * kTaskColumns;
      for (int column = first; column < std::min(first + kTaskColumns, rows.width); ++column) {
        rows.CarryColumn(span.first_row, span.rows, step.batch.state_uses[task / pieces], column);
      }
    });
  };
}

Launch Resolve(const op::RmsNorm& op, const OpContext& context) {
  return
      [normalize = context.kernels->normalize, x = context.RowsOf(op.x), norm = context.NormOf(op),
       run = context.graph.width(op.weight), out = context.RowsOf(op.out)](const Step& step) {
        step.ForEachRow(out.extent, out.width, [&](int64_t row, int) {
          for (int64_t i = 0; i < out.width; i += run)
            normalize(x[row] + i, run, norm, out[row] + i);
        });
      };
}

Launch Resolve(const op::Gate& op, const OpContext& context) {
  return [kernel = context.kernels->gate, gating = op.gating, gate = context.RowsOf(op.gate),
          up = context.RowsOf(op.up), out = context.RowsOf(op.out)](const Step& step) {
    step.ForEachPieceOfRow(out.extent, out.width, out.width, [&](int64_t row, Range piece, int) {
      const auto [first, count] = piece;
      kernel(gate[row] + first, up[row] + first, gating, count, out[row] + first);
    });
  };
}

Launch Resolve(const op::SigmoidGate& op, const OpContext& context) {
  return [kernel = context.kernels->sigmoid_gate, gate = context.RowsOf(op.gate),
          x = context.RowsOf(op.x), out = context.RowsOf(op.out)](const Step& step) {
    step.ForEachRow(out.extent, out.width, [&](int64_t row, int) {
      kernel(gate[row], gate.width, x[row], out.width, out[row]);
    });
  };
}

Launch Resolve(const op::Add& op, const OpContext& context) {
  return [add = context.kernels->add, a = context.RowsOf(op.a), b = context.RowsOf(op.b),
          out = context.RowsOf(op.out)](const Step& step) {
    step.ForEachRow(out.extent, out.width,
                    [&](int64_t row, int) { add(a[row], b[row], out.width, out[row]); });
  };
}

Launch Resolve(const op::Scale& op, const OpContext& context) {
  return [scale = context.kernels->scale, fixed = op.factor,
          weight = context.FloatsOrNull(op.weight), x = context.RowsOf(op.x),
          out = context.RowsOf(op.out)](const Step& step) {
    const float factor = weight != nullptr ? fixed * *weight : fixed;
    step.ForEachPieceOfRow(out.extent, out.width, out.width, [&](int64_t row, Range piece, int) {
      scale(x[row] + piece.first, factor, piece.count, out[row] + piece.first);
    });
  };
}

Launch Resolve(const op::SoftCap& op, const OpContext& context) {
  return [soft_cap = context.kernels->soft_cap, cap = op.cap, x = context.RowsOf(op.x),
          out = context.RowsOf(op.out)](const Step& step) {
    step.ForEachPieceOfRow(out.extent, out.width, out.width, [&](int64_t row, Range piece, int) {
      soft_cap(x[row] + piece.first, cap, piece.count, out[row] + piece.first);
    });
  };
}

Workspace WorkspaceOf(const op::Sample& op, const WorkspaceInputs& /*inputs*/) {
  return {.thread_floats = SamplerScratchFloats(op.vocabulary)};
}

Launch Resolve(const op::Sample& op, const OpContext& context) {
  return [kernels = context.kernels, logits = context.RowsOf(op.logits), scratch = context.scratch,
          vocabulary = static_cast<size_t>(op.vocabulary)](const Step& step) {
    step.samples.resize(step.batch.outputs.size());
    const auto sample = [&](int64_t row, int thread, ForEachIndex for_each) {
      step.samples[row] = Sample(*kernels, RequestOf(step, row, {logits[row], vocabulary}),
                                 scratch.Of(thread), for_each);
    };
    // Sharing a row takes several jobs, so it pays only if most threads would have no row.
    if (std::ssize(step.samples) * 4 <= step.pool.threads()) {
      for (int64_t row = 0; row < std::ssize(step.samples); ++row) {
        sample(row, 0, [&](int64_t count, absl::FunctionRef<void(int64_t)> visit) {
          step.pool.Run(count, [&](int64_t index, int) { visit(index); });
        });
      }
      return;
    }
    step.ForEachRow(logits.extent, logits.width, [&](int64_t row, int thread) {
      sample(row, thread, [](int64_t count, absl::FunctionRef<void(int64_t)> visit) {
        for (int64_t index = 0; index < count; ++index) visit(index);
      });
    });
  };
}

}  // namespace reprise::cpu
