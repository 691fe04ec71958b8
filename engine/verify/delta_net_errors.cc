#include "engine/verify/delta_net_errors.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/backend/reference/integer_runs.h"
#include "engine/verify/error_model.h"

namespace reprise::verify {
namespace {

constexpr int kSize = kDeltaHeadSize;
// The relative error, in length, of a head after the convolution, SiLU and normalisation, together
// with that of a sum over the head. It holds unless the head's largest products cancel.
constexpr float kHeadError = 32 * kUnit;

// A prepared row, and the errors of its heads.
//
// A convolution's error follows the size of its products, and not that of their sum. In a trained
// head, one channel's products may dwarf all the others' and then cancel.
class TrackedRow {
 public:
  TrackedRow(const reference::DeltaNetOperands& operands, const reference::RunInputs& inputs,
             int row)
      : prepared_(reference::PrepareRow(operands, inputs, row)),
        convolved_(reference::Convolve(operands, inputs, row)),
        variances_(convolved_.size()) {
    const size_t width = variances_.size();
    for (size_t c = 0; c < width; ++c) {
      float size = 0;
      for (int tap = 0; tap < kConvolutionTaps; ++tap) {
        size += std::abs(operands.taps[tap * width + c] * inputs[row + tap][c]);
      }
      variances_[c] = Square(2 * kUnit * size);
    }
  }

  const reference::DeltaRow& prepared() const { return prepared_; }

  // Of one of a value head's channels.
  float VarianceOf(int channel) const { return variances_[channel]; }

  // The squared length of the error of the query or key head at `start`, if normalised to 1.
  float HeadVariance(int start) const {
    float error = 0, length = kDeltaEpsilon;
    for (int c = start; c < start + kSize; ++c) {
      error += variances_[c];
      length += Square(convolved_[c]);
    }
    return std::max(Square(kHeadError), error / length);
  }

 private:
  reference::DeltaRow prepared_;
  std::vector<float> convolved_, variances_;  // Before queries and keys are normalised.
};

// One head's S, and for each column the squares of its length and of its error's.
class TrackedMatrix {
 public:
  // `values` is null for zeros.
  explicit TrackedMatrix(const float* values) : values_(size_t{kSize} * kSize) {
    if (values != nullptr) std::copy_n(values, values_.size(), values_.begin());
    MeasureColumns();
  }

  void Apply(const reference::DeltaNetOperands& operands, const TrackedRow& tracked, int head) {
    const DeltaNetHeads& heads = operands.heads;
    const reference::DeltaRow& row = tracked.prepared();
    const float decay = row.decays[head];
    // A logarithm has an absolute error near 1, and an exponential's grows with its argument.
    const float exponent = decay > 0 ? std::abs(std::log(decay)) : 0;
    const float of_decay =
        Square(8 * kUnit * (1 + std::abs(operands.decay_rates[head]) + exponent));
    const float largest_value =
        reference::LargestMagnitude(std::span(row.channels).subspan(heads.ValueStart(head), kSize));
    const float of_key = tracked.HeadVariance(heads.KeyStart(heads.KeyHeadOf(head)));
    of_query_ = tracked.HeadVariance(heads.QueryStart(heads.KeyHeadOf(head)));
    for (int j = 0; j < kSize; ++j) {
      const float of_value = tracked.VarianceOf(heads.ValueStart(head) + j);
      errors_[j] = Square(decay) * (errors_[j] + lengths_[j] * (of_decay + of_key)) +
                   std::max(Square(largest_value) * of_key, of_value);
    }
    std::array<float, kSize> unused_result;
    reference::ApplyRow(heads, row, head, values_.data(), unused_result.data());
    MeasureColumns();
  }

  void WriteMatrixVariances(float* variances) const {
    for (int i = 0; i < kSize; ++i) variances = std::ranges::copy(errors_, variances).out;
  }

  // A query's squared length is at most 1 / kSize.
  void WriteResultVariances(float* variances) const {
    for (int j = 0; j < kSize; ++j) variances[j] = (errors_[j] + lengths_[j] * of_query_) / kSize;
  }

 private:
  void MeasureColumns() {
    lengths_ = {};
    for (int i = 0; i < kSize; ++i) {
      for (int j = 0; j < kSize; ++j) lengths_[j] += Square(values_[i * kSize + j]);
    }
  }

  std::vector<float> values_;
  std::array<float, kSize> lengths_{}, errors_{};
  float of_query_ = 0;  // The HeadVariance of the last row's query.
};

}  // namespace

void DeltaNetVariances(const reference::DeltaNetOperands& operands, const StepBatch& batch,
                       const Rows& states, Rows& state_variances, Rows& out_variances) {
  const DeltaNetHeads& heads = operands.heads;
  for (size_t i = 0; i < batch.spans.size(); ++i) {
    const StepBatch::Span& span = batch.spans[i];
    const StateUse& use = batch.state_uses[i];
    const reference::RunInputs inputs =
        reference::InputsOfRun(operands, span, use, states.values.data());
    const int rows = use.replayed + span.rows;
    std::vector<TrackedRow> run;
    run.reserve(rows);
    for (int row = 0; row < rows; ++row) run.emplace_back(operands, inputs, row);

    for (int head = 0; head < heads.value_heads; ++head) {
      const int64_t start = heads.MatrixStart(head);
      TrackedMatrix matrix(use.source == StateUse::kNone ? nullptr : &states[use.source][start]);
      for (int done = 1; done <= rows; ++done) {
        matrix.Apply(operands, run[done - 1], head);
        if (done == rows - use.logged)
          matrix.WriteMatrixVariances(&state_variances[use.target][start]);
        if (use.snapshot != StateUse::kNone && done == use.snapshot_rows) {
          matrix.WriteMatrixVariances(&state_variances[use.snapshot][start]);
        }
        if (done <= use.replayed) continue;
        const int row = span.first_row + done - 1 - use.replayed;
        matrix.WriteResultVariances(&out_variances[row][int64_t{head} * kSize]);
      }
    }
  }
}

}  // namespace reprise::verify
