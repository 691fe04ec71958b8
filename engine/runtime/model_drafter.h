// Runs a draft model, or the model's drafting layer, between the model's steps, for as many tokens
// as are expected to pay. It leaves its guesses in the sequences, where the scheduler finds them.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "engine/loader/model.h"
#include "engine/options.h"
#include "engine/scheduler/draft_model_cache.h"
#include "engine/scheduler/scheduler.h"

namespace reprise {

// Used by the loop thread only. An error means that the back end has failed.
class ModelDrafter {
 public:
  // With `overlap`, each of a draft's steps is submitted while the one before it runs. `drafter`
  // and `scheduler` must outlive the result.
  ModelDrafter(Model& drafter, Scheduler& scheduler, const EngineOptions& options,
               const EngineInfo& info, bool overlap);

  // Whether to draft before the next step, whose rows have this cost (DraftPrice::row_cost).
  bool Pays(double row_cost);
  // No step of the model may be in flight. `step_time` is what one without drafts takes.
  absl::Status Draft(double row_cost, Clock::duration step_time);

 private:
  std::vector<DraftableStream> Streams();
  bool NextStepPays(std::span<const DraftableStream> streams, int steps, double row_cost) const;
  absl::StatusOr<int> Run(DraftSteps steps, std::span<const DraftableStream> streams,
                          double row_cost);
  absl::Status AddGuesses(std::span<const DraftableStream> streams);

  Model& drafter_;
  Scheduler& scheduler_;
  std::optional<DraftModelCache> cache_;  // Empty for the drafting layer.
  const int vocab_size_;
  const size_t max_in_flight_;
  const bool has_fixed_cost_;
  // The time of one of the drafter's steps, as a fraction of one of the model's: as the sizes of
  // their weights suggest, and as measured.
  const double expected_step_cost_;
  double step_cost_;
};

}  // namespace reprise
