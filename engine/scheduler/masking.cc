// The part of Scheduler that gets the open step its token masks.
#include <algorithm>
#include <utility>

#include "engine/base/check.h"
#include "engine/scheduler/scheduler.h"

namespace reprise {

using Stage = MaskState::Stage;

std::vector<SequenceMaskJob> Scheduler::TakeMaskJobs() {
  std::vector<SequenceMaskJob> jobs;
  if (!has_open_step_) return jobs;
  for (const PlannedSpan& span : in_flight_.back()) {
    if (!NeedsMask(span) || !span.follows_known_token()) continue;
    MaskState& masks = *span.entry->sequence.masks();
    if (masks.stage() == Stage::kNeeded)
      jobs.push_back({span.entry->id, masks.StartJob(span.draft)});
  }
  return jobs;
}

void Scheduler::AddMasks(SequenceId id, Masks masks) {
  const auto found = live_.find(id);
  if (found != live_.end()) found->second->sequence.masks()->FinishJob(std::move(masks));
}

bool Scheduler::lacks_masks() const {
  return has_open_step_ && std::ranges::any_of(in_flight_.back(), [this](const PlannedSpan& span) {
           return NeedsMask(span) && !span.has_mask();
         });
}

bool Scheduler::all_wait_for_masks() const {
  return waiting_.empty() && std::ranges::all_of(running_, [](const Entry& entry) {
           if (entry.suspended && entry.steps_in_flight == 0) return true;
           return entry.awaits_mask() && entry.planned >= entry.sequence.length() - 1;
         });
}

const StepBatch& Scheduler::Seal() {
  REPRISE_CHECK(has_open_step_);
  has_open_step_ = false;
  for (PlannedSpan& span : in_flight_.back()) {
    if (span.first_mask_word == kNoMask) continue;
    if (!NeedsMask(span) || !span.has_mask()) {
      span.usable_samples = 0;
      span.entry->has_dropped_row = true;
      late_masks_ += NeedsMask(span) ? 1 : 0;
      continue;
    }
    const MaskState& masks = *span.entry->sequence.masks();
    span.usable_samples = 1 + masks.CountCovered(span.draft);
    if (!masks.status().ok()) continue;
    std::ranges::copy(masks.Words(span.usable_samples),
                      step_.batch.masks.begin() + span.first_mask_word);
  }
  return step_.batch;
}

bool Scheduler::NeedsMask(const PlannedSpan& span) const {
  return span.first_mask_word != kNoMask && span.entry->queue != &ended_;
}

}  // namespace reprise
