// Runs steps on the model: submits them, waits for their samples, checks those, and learns from the
// steps' times what the next step can afford. It knows nothing of requests.
#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/step_batch.h"
#include "engine/loader/model.h"
#include "engine/observer.h"
#include "engine/options.h"
#include "engine/runtime/step_cost_model.h"
#include "engine/runtime/watchdog.h"
#include "engine/scheduler/scheduler.h"

namespace reprise {

// Used by the loop thread only. An error from any method means that the back end has failed.
class Stepper {
 public:
  struct CompletedStep {
    std::vector<SampledToken> samples;  // One for each output of the batch.
    Clock::time_point end;
    // The final values of the step's exported rows.
    int first_exported = 0;
    size_t width = 0;
    std::vector<float> exported;

    std::span<const float> FinalRows(RowRange rows) const {
      return std::span(exported).subspan((rows.first - first_exported) * width, rows.count * width);
    }
  };

  // With `overlap`, a step may be submitted while the one before it runs. `model`, `watchdog` and
  // `observer` must outlive the stepper.
  Stepper(Model& model, const EngineOptions& options, int vocab_size, bool overlap,
          Watchdog& watchdog, Observer& observer);

  // The arguments for Scheduler::Plan.
  int prompt_rows() const { return costs_.prompt_rows(); }
  DraftPrice draft_price() const;
  // Of a step with streams only. Zero until one has been timed.
  Clock::duration decode_time() const { return costs_.decode_time(); }

  // A step is in flight once all of it has been submitted.
  bool has_step_in_flight() const { return !in_flight_.empty(); }
  // No step follows one that exports rows until those have been read, as it would overwrite them.
  bool can_submit() const {
    return in_flight_.size() < max_in_flight_ &&
           (in_flight_.empty() || in_flight_.back().exported.count == 0);
  }

  absl::Status Submit(const PlannedStep& step);
  // Submit in two parts, for a step whose masks are still being made (Executable::SubmitBody).
  absl::Status SubmitBody(const PlannedStep& step);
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
    RowRange exported;
    bool is_timed = true;  // False if its time is that of a slow mask.
  };

  StepInFlight Begin(const PlannedStep& planned);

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
