// Runs steps on the model: submits them, waits for their samples, checks those, and learns from the
// steps' times what the next step can afford. It knows nothing of requests.
#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/step_batch.h"
#include "engine/loader/model.h"
#include "engine/observer.h"
#include "engine/options.h"
#include "engine/runtime/step_cost_model.h"
#include "engine/runtime/watchdog.h"
#include "engine/scheduler/draft_policy.h"

namespace reprise {

// Used by the loop thread only. An error from any method means that the back end has failed.
class Stepper {
 public:
  struct CompletedStep {
    std::vector<SampledToken> samples;  // One for each output of the batch.
    Clock::time_point end;
  };

  // With `overlap`, a step may be submitted while the one before it runs. `model`, `watchdog` and
  // `observer` must outlive the stepper.
  Stepper(Model& model, const EngineOptions& options, int vocab_size, bool overlap,
          Watchdog& watchdog, Observer& observer);

  // The arguments for Scheduler::Plan.
  int prompt_rows() const { return costs_.prompt_rows(); }
  DraftPrice draft_price() const;

  // A step is in flight once all of it has been submitted.
  bool has_step_in_flight() const { return !in_flight_.empty(); }
  bool can_submit() const { return in_flight_.size() < max_in_flight_; }

  absl::Status Submit(const StepBatch& batch);
  // Submit in two parts, for a step whose masks are still being made (Executable::SubmitBody).
  absl::Status SubmitBody(const StepBatch& batch);
  absl::Status SubmitTail(const StepBatch& batch);
  // When to submit the tail even if masks are missing. For when no step is in flight.
  Clock::time_point mask_deadline() const;
  // Says that until now the tail has waited for masks with no deadline, because no request could go
  // on without one. The wait for the other masks starts again.
  void EndStall();

  // Waits for the oldest step in flight.
  absl::StatusOr<CompletedStep> Complete();
  // Waits for all steps in flight and ignores their results. Call it before the model is destroyed,
  // because the steps use the model's buffers.
  void Drain();

  // Gives the loop thread time for the steps in flight, and for `new_work` (StepCostModel::Step).
  void ArmWatchdog(double new_work = 0);

 private:
  struct StepInFlight {
    Clock::time_point submitted;
    StepCostModel::Step size;
    std::vector<int> top_logprobs;  // How many each output asked for.
    bool is_timed = true;           // False if its time is that of a slow mask.
  };

  StepInFlight Begin(const StepBatch& batch);

  Model& model_;
  Watchdog& watchdog_;
  Observer& observer_;
  const int vocab_size_;
  const size_t max_in_flight_;
  const std::optional<double> fixed_draft_row_cost_;
  const std::optional<Clock::duration> fixed_mask_wait_;
  StepCostModel costs_;
  std::deque<StepInFlight> in_flight_;  // Oldest first.
  std::optional<StepInFlight> without_tail_;
  Clock::time_point last_step_end_;
  Clock::time_point last_stall_end_;
};

}  // namespace reprise
