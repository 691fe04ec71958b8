#include "engine/runtime/step_cost_model.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace reprise {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kSlowestBytesPerSecond = 1e9;  // Assumed until a step has been timed.
constexpr double kTimeLimitFactor = 10;
constexpr double kMaxPromptRows = 1 << 20;
constexpr Seconds kMaxTimeLimit = std::chrono::days(1);
// A drafted row runs the head and the sampler too, which most rows of a prompt do not.
constexpr double kOutputRowFactor = 1.25;
// With this cap, a lone stream drafts its likely tokens whatever has been measured, and the times
// of those steps correct a wrong estimate.
constexpr double kMaxDraftRowCost = 0.5;
// The first estimate of a drafted row's cost counts as this many measured rows.
constexpr double kAssumedDraftRows = 4;
constexpr double kDraftTimesDecay = 15.0 / 16;
// How much one step can raise the estimated time of a decode-only step. A slow step is more often a
// hiccup than a lasting change, and would make drafted rows look cheap.
constexpr double kMaxDecodeTimeGrowth = 1.25;
// Time for a worker to wake up and make a few masks, however short the steps are.
constexpr Seconds kMinMaskWait = std::chrono::microseconds(500);

}  // namespace

StepCostModel::StepCostModel(int64_t weight_bytes, int64_t kv_bytes_per_token,
                             ExpertWeights experts, SlidingLayers sliding)
    : experts_(experts),
      sliding_(sliding),
      weight_bytes_(weight_bytes - experts.bytes * (1 - experts.chosen_share)),
      kv_bytes_per_token_(kv_bytes_per_token),
      last_work_(weight_bytes_),
      last_seconds_(weight_bytes_ / kSlowestBytesPerSecond),
      seconds_per_work_(std::numeric_limits<double>::infinity()) {}

StepCostModel::Step StepCostModel::Describe(const StepBatch& batch) const {
  Step step = {.rows = batch.rows(), .is_decode_only = batch.rows() == std::ssize(batch.spans)};
  for (const StepBatch::Span& span : batch.spans) {
    const int positions = span.first_position + span.rows;
    const int64_t window_bytes = std::min(positions, sliding_.window) * sliding_.kv_bytes_per_token;
    step.work += span.rows * (weight_bytes_ + positions * kv_bytes_per_token_ + window_bytes);
  }
  if (batch.rows() == std::ssize(batch.outputs))
    step.drafted_rows = batch.rows() - std::ssize(batch.spans);
  return step;
}

void StepCostModel::Record(const Step& step, Clock::duration time) {
  last_work_ = step.work;
  last_seconds_ = Seconds(time).count();
  row_work_ = step.work / step.rows;
  RecordDrafts(step);
  if (step.is_decode_only || step.rows < decode_rows_) decode_rows_ = step.rows;
  if (step.is_decode_only && decode_seconds_ == 0) decode_seconds_ = last_seconds_;
  decode_seconds_ =
      std::min(last_seconds_, decode_seconds_ * (step.is_decode_only ? kMaxDecodeTimeGrowth : 1));

  // Any step gives an upper bound on the cost of a row. Only a wide step with prompts or drafts may
  // raise the estimate: a narrow step is mostly fixed cost, and a GPU runs a decode-only step as
  // fast with dozens of streams as with one.
  const bool is_wide = step.rows >= kMinPromptRows;
  const double seconds_per_work = last_seconds_ / step.work;
  if (seconds_per_work < seconds_per_work_ || (is_wide && !step.is_decode_only)) {
    seconds_per_work_ = seconds_per_work;
  }
  if (!is_wide) return;
  if (!step.is_decode_only) {
    wide_work_ = step.work;
    wide_seconds_ = last_seconds_;
  }
  const double fitting = step.rows * Seconds(kTargetStepTime).count() / last_seconds_;
  prompt_rows_ = static_cast<int>(std::clamp<double>(fitting, kMinPromptRows, kMaxPromptRows));
}

void StepCostModel::RecordDrafts(const Step& step) {
  if (step.rows - step.drafted_rows != decode_rows_) {
    drafts_ = {};
  } else if (step.drafted_rows > 0 && decode_seconds_ > 0) {
    drafts_ = {
        kDraftTimesDecay * drafts_.rows + step.drafted_rows,
        kDraftTimesDecay * drafts_.added_time + std::max(last_seconds_ / decode_seconds_ - 1, 0.0)};
  }
}

double StepCostModel::DraftRowCost() const {
  if (decode_seconds_ == 0) return kMaxDraftRowCost;
  const double arithmetic = kOutputRowFactor * seconds_per_work_ * row_work_ / decode_seconds_;
  const double assumed = std::min(std::max(arithmetic, NewExpertsShare()), kMaxDraftRowCost);
  return std::min(assumed, (kAssumedDraftRows * assumed + drafts_.added_time) /
                               (kAssumedDraftRows + drafts_.rows));
}

// What one more row adds to the weights that a decode-only step reads, as a fraction of those, if
// rows choose their experts independently.
double StepCostModel::NewExpertsShare() const {
  const double chosen = experts_.bytes * experts_.chosen_share;
  const double unread_share = std::pow(1 - experts_.chosen_share, decode_rows_);
  return chosen * unread_share / (weight_bytes_ - chosen + experts_.bytes * (1 - unread_share));
}

// A wait that outlasts the step idles the device, so this takes the least that the step can last. A
// step with more work than an earlier one may take no longer, as that one may have been mostly
// fixed cost.
Clock::duration StepCostModel::MaskWait(const Step& step) const {
  double seconds = decode_seconds_;
  if (step.rows >= kMinPromptRows && !step.is_decode_only) {
    const double least = wide_seconds_ * std::min(step.work / wide_work_, 1.0);
    seconds = std::max(seconds, std::min(least, Seconds(kTargetStepTime).count()));
  }
  return std::chrono::ceil<Clock::duration>(std::max(Seconds(seconds / 2), kMinMaskWait));
}

// A step has a fixed cost, and a cost that grows with its work. So a step smaller than the last one
// takes no longer than it did, and a larger step takes at most proportionally longer. With experts,
// equal work may read all of them where the last step read a few.
Clock::duration StepCostModel::TimeLimit(double work) const {
  const Seconds expected(last_seconds_ * std::max(work / last_work_, 1.0) *
                         (1 + experts_.bytes / weight_bytes_));
  return std::chrono::ceil<Clock::duration>(std::min(kTimeLimitFactor * expected, kMaxTimeLimit));
}

}  // namespace reprise
