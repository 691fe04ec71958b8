#include "engine/runtime/step_cost_model.h"

#include <algorithm>
#include <limits>

namespace reprise {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kSlowestBytesPerSecond = 1e9;  // Assumed until a step has been timed.
constexpr double kMargin = 10;
constexpr double kMostPromptRows = 1 << 20;
constexpr Seconds kLongestAllowance = std::chrono::days(1);
// A drafted row runs the head and the sampler too, which most rows of a prompt do not.
constexpr double kOutputRowFactor = 1.25;
// So a lone stream drafts what is likely whatever has been timed, and mends a wrong estimate.
constexpr double kMostDraftRowCost = 0.5;
// A slow step is more often a hiccup than a change, and would make rows look cheap.
constexpr double kMostPlainGrowth = 1.25;

}  // namespace

StepCostModel::StepCostModel(int64_t weight_bytes, int64_t kv_bytes_per_token)
    : weight_bytes_(weight_bytes),
      kv_bytes_per_token_(kv_bytes_per_token),
      last_work_(weight_bytes_),
      last_seconds_(weight_bytes_ / kSlowestBytesPerSecond),
      seconds_per_work_(std::numeric_limits<double>::infinity()) {}

StepCostModel::Step StepCostModel::Describe(const StepBatch& batch) const {
  Step step = {.rows = batch.rows(), .is_plain = batch.rows() == std::ssize(batch.spans)};
  for (const StepBatch::Span& span : batch.spans) {
    step.work +=
        span.rows * (weight_bytes_ + (span.first_position + span.rows) * kv_bytes_per_token_);
  }
  return step;
}

void StepCostModel::Record(const Step& step, Clock::duration time) {
  last_work_ = step.work;
  last_seconds_ = Seconds(time).count();
  row_work_ = step.work / step.rows;
  if (step.is_plain && plain_seconds_ == 0) plain_seconds_ = last_seconds_;
  plain_seconds_ = std::min(last_seconds_, plain_seconds_ * (step.is_plain ? kMostPlainGrowth : 1));

  // Any step bounds the cost of a row, but few rows say little more, and nor do plain steps, which
  // a GPU runs as fast with dozens of streams as with one.
  const bool is_wide = step.rows >= kLeastPromptRows;
  const double seconds_per_work = last_seconds_ / step.work;
  if (seconds_per_work < seconds_per_work_ || (is_wide && !step.is_plain)) {
    seconds_per_work_ = seconds_per_work;
  }
  if (!is_wide) return;
  const double fitting = step.rows * Seconds(kStepTime).count() / last_seconds_;
  prompt_rows_ = static_cast<int>(std::clamp<double>(fitting, kLeastPromptRows, kMostPromptRows));
}

double StepCostModel::DraftRowCost() const {
  if (plain_seconds_ == 0) return kMostDraftRowCost;
  return std::min(kOutputRowFactor * seconds_per_work_ * row_work_ / plain_seconds_,
                  kMostDraftRowCost);
}

// A step has a fixed cost and one that grows with its work. So a smaller step than the last takes
// no longer, and a larger one no longer in proportion.
Clock::duration StepCostModel::Allowance(double work) const {
  const Seconds expected(last_seconds_ * std::max(work / last_work_, 1.0));
  return std::chrono::ceil<Clock::duration>(std::min(kMargin * expected, kLongestAllowance));
}

}  // namespace reprise
