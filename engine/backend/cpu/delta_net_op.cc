// The launch of a DeltaNet. A task takes one value head of one sequence through all its rows, so
// that S stays in the cache, or only some columns of S if heads are fewer than threads. Tasks that
// share a key head each convolve it, which costs little beside the recurrence. They all read the
// source's history, so histories are written in a second job.
#include <algorithm>
#include <cmath>

#include "engine/backend/cpu/plan.h"

namespace reprise::cpu {
namespace {

constexpr int kSize = kDeltaHeadSize;
constexpr int kMatrixFloats = kSize * kSize;

// A thread's scratch.
struct HeadScratch {
  float matrix[kMatrixFloats];  // S, while it is no stored state's.
  float query[kSize], key[kSize], value[kSize];
  float unused_result[kSize];  // Of a replayed row.
};

void CopyColumns(const float* matrix, Range columns, float* to) {
  for (int64_t at = columns.first; at < kMatrixFloats; at += kSize)
    std::copy_n(matrix + at, columns.count, to + at);
}

class DeltaNetLaunch {
 public:
  DeltaNetLaunch(const op::DeltaNet& op, const OpContext& context)
      : kernels_(context.kernels),
        heads_(op.heads),
        channels_(context.RowsOf(op.channels)),
        gates_(context.RowsOf(op.gates)),
        states_(context.RowsOf(op.states)),
        out_(context.RowsOf(op.out)),
        taps_(context.FloatsOf(op.taps)),
        decay_rates_(context.FloatsOf(op.decay_rates)),
        step_biases_(context.FloatsOf(op.step_biases)),
        scratch_(context.scratch),
        zeros_(std::max(channels_.width, int64_t{kMatrixFloats})) {}

  void operator()(const Step& step) const {
    const int64_t spans = std::ssize(step.batch.spans);
    const auto run_of = [&](int64_t span) {
      return Run{step.batch.spans[span], step.batch.state_uses[span]};
    };
    const int heads = heads_.value_heads;
    const int64_t band = step.PieceSize(spans * heads, kSize, kDeltaColumns),
                  bands = CeilDiv(kSize, band);
    step.pool.Run(spans * heads * bands, [&](int64_t task, int thread) {
      const int64_t own = task / bands, next = std::min(own + 1, spans * heads - 1);
      RunHead(run_of(own / heads), own % heads, PieceOf(kSize, band, task % bands),
              SourceMatrix(run_of(next / heads), next % heads),
              *reinterpret_cast<HeadScratch*>(scratch_.Of(thread)));
    });
    const int64_t size = step.PieceSize(spans, channels_.width, 8 * kSize),
                  pieces = CeilDiv(channels_.width, size);
    step.pool.Run(spans * pieces, [&](int64_t task, int) {
      const Run run = run_of(task / pieces);
      const Range channels = PieceOf(channels_.width, size, task % pieces);
      if (run.use.snapshot != StateUse::kNone) {
        StoreHistory(run, channels, run.use.snapshot, run.use.snapshot_rows, 0);
      }
      StoreHistory(run, channels, run.use.target, run.applied(), run.use.logged);
    });
  }

 private:
  struct Run {
    const StepBatch::Span& span;
    const StateUse& use;

    int rows() const { return use.replayed + span.rows; }
    int applied() const { return rows() - use.logged; }
  };

  struct Inputs {
    const float *channels, *gates;
  };

  // `row` counts from the start of the run, and is negative in the tail before it.
  Inputs InputsOf(const Run& run, int row) const {
    if (row >= run.use.replayed) {
      const int step_row = run.span.first_row + row - run.use.replayed;
      return {channels_[step_row], gates_[step_row]};
    }
    if (run.use.source == StateUse::kNone) return {zeros_.data(), zeros_.data()};
    const float* stored = states_[run.use.source] + heads_.HistoryStart(kTailRows + row);
    return {stored, stored + channels_.width};
  }

  const float* SourceMatrix(const Run& run, int head) const {
    if (run.use.source == StateUse::kNone) return zeros_.data();
    return states_[run.use.source] + heads_.MatrixStart(head);
  }

  DeltaRow Prepare(const Run& run, int row, int head, HeadScratch& scratch) const {
    const auto convolve = [&](int start, float length, float* out) {
      HeadWindow window{.taps = taps_ + start, .tap_stride = channels_.width};
      for (int tap = 0; tap < kConvolutionTaps; ++tap) {
        window.rows[tap] = InputsOf(run, row - kTailRows + tap).channels + start;
      }
      kernels_->convolve_head(window, length, out);
      return out;
    };
    const int key_head = heads_.KeyHeadOf(head);
    const float* gates = InputsOf(run, row).gates;
    const float time_step = gates[heads_.value_heads + head] + step_biases_[head];
    const float softplus = std::max(time_step, 0.0F) + std::log1p(std::exp(-std::abs(time_step)));
    // Multiplying S by a subnormal number would be very slow.
    const float decay = std::exp(decay_rates_[head] * softplus);
    return {
        .query = convolve(heads_.QueryStart(key_head), 1 / std::sqrt(float{kSize}), scratch.query),
        .key = convolve(heads_.KeyStart(key_head), 1, scratch.key),
        .value = convolve(heads_.ValueStart(head), 0, scratch.value),
        .decay = decay < 0x1p-64F ? 0 : decay,
        .share = 1 / (1 + std::exp(-gates[head]))};
  }

  void RunHead(const Run& run, int head, Range columns, const float* next_matrix,
               HeadScratch& scratch) const {
    float* target = states_[run.use.target] + heads_.MatrixStart(head);
    const float* matrix = SourceMatrix(run, head);
    if (run.applied() == 0 && matrix != target) CopyColumns(matrix, columns, target);
    for (int row = 0; row < run.rows(); ++row) {
      float* updated = row < run.applied() ? target : scratch.matrix;
      const int step_row = run.span.first_row + row - run.use.replayed;
      float* result =
          row < run.use.replayed ? scratch.unused_result : out_[step_row] + int64_t{head} * kSize;
      DeltaRow inputs = Prepare(run, row, head, scratch);
      inputs.columns = columns;
      inputs.next_matrix = row + 1 == run.rows() ? next_matrix : updated;
      kernels_->apply_delta_row(inputs, matrix, updated, result);
      matrix = updated;
      if (run.use.snapshot != StateUse::kNone && row + 1 == run.use.snapshot_rows) {
        CopyColumns(matrix, columns, states_[run.use.snapshot] + heads_.MatrixStart(head));
      }
    }
  }

  // In place, each row moves to the same or an earlier place, so none is overwritten before it
  // moves. The gates go with the first channels.
  void StoreHistory(const Run& run, Range channels, int32_t state, int applied, int logged) const {
    for (int i = 0; i < kTailRows + logged; ++i) {
      const Inputs inputs = InputsOf(run, applied - kTailRows + i);
      float* to = states_[state] + heads_.HistoryStart(i);
      if (inputs.channels == to) continue;
      std::copy_n(inputs.channels + channels.first, channels.count, to + channels.first);
      if (channels.first == 0) std::copy_n(inputs.gates, gates_.width, to + channels_.width);
    }
  }

  const Kernels* kernels_;
  DeltaNetHeads heads_;
  Rows channels_, gates_, states_, out_;
  const float *taps_, *decay_rates_, *step_biases_;
  Scratch scratch_;
  std::vector<float> zeros_;  // What a run with no source reads.
};

}  // namespace

Workspace WorkspaceOf(const op::DeltaNet& /*op*/, const WorkspaceInputs& /*inputs*/) {
  return {.thread_floats = sizeof(HeadScratch) / sizeof(float)};
}

Launch Resolve(const op::DeltaNet& op, const OpContext& context) {
  return DeltaNetLaunch(op, context);
}

}  // namespace reprise::cpu
