#include "engine/runtime/model_drafter.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "engine/base/status.h"

namespace reprise {
namespace {

constexpr double kLearningRate = 1.0 / 8;
// One measurement counts as at most this many times the estimate, because a slow step is more often
// a hiccup than a lasting change.
constexpr double kMaxCostJump = 2;
// While no draft pays, the estimate returns to the expected cost at this rate, so that it is
// measured again.
constexpr double kRecoveryRate = 1.0 / 256;

// Whether one guess of the drafter's is likelier than all that the stream has without it.
bool GainsFromDrafter(const DraftableStream& stream) {
  stream.sequence->OfferDraft(std::min(stream.room, 1), /*model_length=*/1);
  return stream.sequence->offered_model_draft();
}

}  // namespace

ModelDrafter::ModelDrafter(Model& drafter, Scheduler& scheduler, const EngineOptions& options,
                           const EngineInfo& info, bool overlap)
    : drafter_(drafter),
      scheduler_(scheduler),
      vocab_size_(info.vocab_size),
      max_in_flight_(overlap ? Executable::kMaxStepsInFlight : 1),
      has_fixed_cost_(options.draft_row_cost.has_value()),
      expected_step_cost_(options.draft_row_cost.value_or(
          static_cast<double>(drafter.memory().weights) / info.weight_bytes)),
      step_cost_(expected_step_cost_) {
  if (info.drafter != EngineInfo::Drafter::kDraftModel) return;
  const SlidingPlan& sliding = drafter.sliding();
  cache_.emplace(
      drafter.limits(), drafter.pages(),
      sliding.has_own_tables ? SlidingPools{sliding.window, sliding.pages} : SlidingPools());
}

bool ModelDrafter::Pays(double row_cost) {
  const std::vector<DraftableStream> streams = Streams();
  if (streams.empty() || !DraftsCanPay(std::ssize(streams), {row_cost})) return false;
  if (NextStepPays(streams, 0, row_cost)) return true;
  step_cost_ += kRecoveryRate * (std::min(expected_step_cost_, step_cost_) - step_cost_);
  return false;
}

absl::Status ModelDrafter::Draft(double row_cost, Clock::duration step_time) {
  const Clock::time_point start = Clock::now();
  const std::vector<DraftableStream> streams = Streams();
  std::vector<DraftableStream> drafted;
  for (DraftableStream stream : streams) {
    stream.room = std::min(stream.room, ModelDraft::kMaxLength);
    if (GainsFromDrafter(stream)) drafted.push_back(stream);
  }
  if (cache_) cache_->KeepOnly(streams);
  DraftSteps steps =
      cache_ ? cache_->Plan(drafted) : scheduler_.PlanDraftingLayer(drafted, drafter_.limits());
  if (steps.batch().rows() == 0) return absl::OkStatus();
  const bool catches_up =
      steps.batch().rows() > std::ssize(steps.streams()) * (1 + ModelDraft::kMaxLength);
  ASSIGN_OR_RETURN(const int count, Run(std::move(steps), streams, row_cost));
  if (cache_) cache_->Commit();
  if (has_fixed_cost_ || catches_up) return absl::OkStatus();
  const double cost = std::chrono::duration<double>(Clock::now() - start) / step_time / count;
  step_cost_ += kLearningRate * (std::min(cost, kMaxCostJump * step_cost_) - step_cost_);
  return absl::OkStatus();
}

std::vector<DraftableStream> ModelDrafter::Streams() {
  return scheduler_.DraftableStreams(drafter_.limits().sequences);
}

// Whether one more than `steps` of the drafter's steps would give more tokens per unit of time. A
// guess that the host has not seen counts as an average one.
bool ModelDrafter::NextStepPays(std::span<const DraftableStream> streams, int steps,
                                double row_cost) const {
  const auto speed_after = [&](int count) {
    std::vector<DraftOffer> offers;
    offers.reserve(streams.size());
    for (const DraftableStream& stream : streams)
      offers.push_back(stream.sequence->OfferDraft(stream.room, count));
    const DraftChoice choice =
        ChooseDrafts(offers, scheduler_.RowsForDrafts(std::ssize(streams)), {row_cost});
    return choice.tokens / (choice.time + count * step_cost_);
  };
  return speed_after(steps + 1) > speed_after(steps);
}

// Returns how many steps it ran.
absl::StatusOr<int> ModelDrafter::Run(DraftSteps steps, std::span<const DraftableStream> streams,
                                      double row_cost) {
  for (const DraftableStream& stream : steps.streams()) stream.sequence->model_draft().Clear();
  std::deque<std::vector<DraftableStream>> in_flight;
  int count = 0;
  for (bool has_next = true; has_next || !in_flight.empty();) {
    if (!has_next || in_flight.size() == max_in_flight_) {
      RETURN_IF_ERROR(AddGuesses(in_flight.front()));
      in_flight.pop_front();
    } else if (count == 0 || NextStepPays(streams, count, row_cost)) {
      RETURN_IF_ERROR(drafter_.Submit(steps.batch()));
      in_flight.emplace_back(steps.streams().begin(), steps.streams().end());
      ++count;
      has_next = steps.Advance();
    } else {
      has_next = false;
    }
  }
  return count;
}

// Waits for the oldest step in flight. A sample that is no token becomes an unlikely guess.
absl::Status ModelDrafter::AddGuesses(std::span<const DraftableStream> streams) {
  ASSIGN_OR_RETURN(const std::vector<SampledToken> samples, drafter_.Wait());
  if (samples.size() != streams.size()) {
    return absl::InternalError(
        Cat("expected ", streams.size(), " drafted tokens, found ", samples.size()));
  }
  for (size_t i = 0; i < samples.size(); ++i) {
    const bool is_token = samples[i].token >= 0 && samples[i].token < vocab_size_;
    streams[i].sequence->model_draft().Add(is_token ? samples[i].token : 0,
                                           is_token ? samples[i].logprob : -INFINITY);
  }
  return absl::OkStatus();
}

}  // namespace reprise
