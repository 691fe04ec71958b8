#include "engine/pace.h"

#include <algorithm>

namespace reprise {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kSlowestBytesPerSecond = 1e9;  // Assumed until a step has been timed.
constexpr double kMargin = 10;
constexpr double kMostPromptRows = 1 << 20;
constexpr Seconds kLongestAllowance = std::chrono::days(1);

}  // namespace

Pace::Pace(int64_t weight_bytes, int64_t kv_bytes_per_token)
    : weight_bytes_(weight_bytes),
      kv_bytes_per_token_(kv_bytes_per_token),
      last_work_(weight_bytes_),
      last_seconds_(weight_bytes_ / kSlowestBytesPerSecond) {}

double Pace::WorkOf(const StepBatch& batch) const {
  double work = 0;
  for (const StepBatch::Span& span : batch.spans) {
    work += span.rows * (weight_bytes_ + (span.first_position + span.rows) * kv_bytes_per_token_);
  }
  return work;
}

void Pace::Record(int rows, double work, Clock::duration time) {
  last_work_ = work;
  last_seconds_ = Seconds(time).count();
  if (rows < kLeastPromptRows) return;  // It says little about the cost of a row.
  const double fitting = rows * Seconds(kStepTime).count() / last_seconds_;
  prompt_rows_ = static_cast<int>(std::clamp<double>(fitting, kLeastPromptRows, kMostPromptRows));
}

// A step has a fixed cost and one that grows with its work. So a smaller step than the last takes
// no longer, and a larger one no longer in proportion.
Clock::duration Pace::Allowance(double work) const {
  const Seconds expected(last_seconds_ * std::max(work / last_work_, 1.0));
  return std::chrono::ceil<Clock::duration>(std::min(kMargin * expected, kLongestAllowance));
}

}  // namespace reprise
