#include "engine/runtime/stepper.h"

#include <algorithm>
#include <span>
#include <utility>

#include "engine/base/status.h"

namespace reprise {
namespace {

// When steps overlap, a stream that drafts misses every other step. So a draft must gain more than
// the one token of the missed step, with a margin for the wider bucket and for the host's time.
constexpr double kMinDraftGainWithOverlap = 1.5;

// A device's results are untrusted input, and the token ids in them are later used as indices.
absl::Status CheckSamples(std::span<const SampledToken> samples, std::span<const int> top_logprobs,
                          int vocab_size) {
  if (samples.size() != top_logprobs.size()) {
    return absl::InternalError(
        Cat("expected ", top_logprobs.size(), " samples, found ", samples.size()));
  }
  const auto is_token = [vocab_size](int32_t token) { return token >= 0 && token < vocab_size; };
  for (size_t i = 0; i < samples.size(); ++i) {
    if (samples[i].token == SampledToken::kNotFinite) continue;
    const std::span top(samples[i].top, std::clamp(top_logprobs[i], 0, vocab_size));
    if (!is_token(samples[i].token) || !std::ranges::all_of(top, is_token, &TokenLogprob::token)) {
      return absl::InternalError(Cat("a sample has a token id outside 0 to ", vocab_size - 1));
    }
  }
  return absl::OkStatus();
}

StepCostModel CostModelOf(const Model& model) {
  const MemoryUse memory = model.memory();
  // A back end may hold weights in fewer bytes than their files do.
  const auto expert_bytes = static_cast<int64_t>(memory.weights * model.experts().weights_share);
  const SlidingPlan& sliding = model.sliding();
  const int64_t full_bytes = std::max<int64_t>(memory.kv_cache - sliding.bytes(), 0);
  return {memory.weights,
          full_bytes / model.pages() / kPageTokens,
          {expert_bytes, model.experts().chosen_share},
          {sliding.page_bytes / kPageTokens, sliding.window}};
}

}  // namespace

Stepper::Stepper(Model& model, const EngineOptions& options, int vocab_size, bool overlap,
                 Watchdog& watchdog, Observer& observer)
    : model_(model),
      watchdog_(watchdog),
      observer_(observer),
      vocab_size_(vocab_size),
      max_in_flight_(overlap ? Executable::kMaxStepsInFlight : 1),
      fixed_draft_row_cost_(options.draft_row_cost),
      fixed_mask_wait_(options.mask_wait),
      costs_(CostModelOf(model)) {}

DraftPrice Stepper::draft_price() const {
  return {.row_cost = fixed_draft_row_cost_.value_or(costs_.DraftRowCost()),
          .min_gain = max_in_flight_ > 1 ? kMinDraftGainWithOverlap : 0};
}

Stepper::StepInFlight Stepper::Begin(const PlannedStep& planned) {
  const StepBatch& batch = planned.batch;
  StepInFlight step = {
      .submitted = Clock::now(), .size = costs_.Describe(batch), .exported = planned.exported};
  step.top_logprobs.reserve(batch.outputs.size());
  for (const StepBatch::Output& output : batch.outputs) {
    step.top_logprobs.push_back(output.settings.top_logprobs);
  }
  ArmWatchdog(step.size.work);
  return step;
}

absl::Status Stepper::Submit(const PlannedStep& step) {
  StepInFlight begun = Begin(step);
  RETURN_IF_ERROR(model_.Submit(step.batch));
  in_flight_.push_back(std::move(begun));
  return absl::OkStatus();
}

absl::Status Stepper::SubmitBody(const PlannedStep& step) {
  without_tail_ = Begin(step);
  return model_.SubmitBody(step.batch);
}

absl::Status Stepper::SubmitTail(const StepBatch& batch) {
  RETURN_IF_ERROR(model_.SubmitTail(batch));
  in_flight_.push_back(*std::exchange(without_tail_, std::nullopt));
  return absl::OkStatus();
}

Clock::time_point Stepper::mask_deadline() const {
  return std::max({without_tail_->submitted, last_step_end_, last_stall_end_}) +
         fixed_mask_wait_.value_or(costs_.MaskWait(without_tail_->size));
}

void Stepper::EndStall() {
  const Clock::time_point now = Clock::now();
  if (now > mask_deadline()) without_tail_->is_timed = false;
  last_stall_end_ = now;
}

absl::StatusOr<Stepper::CompletedStep> Stepper::Complete() {
  const StepInFlight step = std::move(in_flight_.front());
  in_flight_.pop_front();
  ASSIGN_OR_RETURN(std::vector<SampledToken> samples, model_.Wait());
  RETURN_IF_ERROR(CheckSamples(samples, step.top_logprobs, vocab_size_));
  std::vector<float> exported;
  if (step.exported.count > 0) {
    ASSIGN_OR_RETURN(exported, model_.ReadFinalRows(step.exported.first, step.exported.count));
  }

  const Clock::time_point now = Clock::now();
  const Clock::duration time = now - std::max(step.submitted, last_step_end_);
  observer_.OnStep({.time = time, .rows = step.size.rows});
  if (step.is_timed) costs_.Record(step.size, time);
  last_step_end_ = now;
  return CompletedStep{std::move(samples), now, step.exported.first,
                       static_cast<size_t>(model_.hidden_size()), std::move(exported)};
}

void Stepper::Drain() {
  for (; !in_flight_.empty(); in_flight_.pop_front()) model_.Wait().IgnoreError();
}

void Stepper::ArmWatchdog(double new_work) {
  double work = new_work + (without_tail_ ? without_tail_->size.work : 0);
  for (const StepInFlight& step : in_flight_) work += step.size.work;
  watchdog_.Arm(costs_.TimeLimit(work));
}

}  // namespace reprise
