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

  bool has_step_in_flight() const { return !in_flight_.empty(); }
  bool can_submit() const { return in_flight_.size() < max_in_flight_; }

  absl::Status Submit(const StepBatch& batch);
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
  };

  Model& model_;
  Watchdog& watchdog_;
  Observer& observer_;
  const int vocab_size_;
  const size_t max_in_flight_;
  const std::optional<double> fixed_draft_row_cost_;
  StepCostModel costs_;
  std::deque<StepInFlight> in_flight_;  // Oldest first.
  Clock::time_point last_step_end_;
};

}  // namespace reprise
