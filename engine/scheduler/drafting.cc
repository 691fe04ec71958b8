// The part of Scheduler that gives streams their drafts.
#include <algorithm>

#include "engine/base/check.h"
#include "engine/scheduler/scheduler.h"

namespace reprise {

int Scheduler::DraftRoom(const Entry& entry) const {
  const int room = std::max(entry.sequence.rows_end() - entry.plannable_end(), 0);
  return is_recurrent() ? std::min(room, kMaxLoggedRows - entry.sequence.UncertainRows(0)) : room;
}

// A draft length for each stream. All are zero if there is a prompt, which can use every spare row.
std::vector<int> Scheduler::DraftLengths(const Candidates& candidates,
                                         const DraftPrice& price) const {
  const auto streams = static_cast<int>(candidates.streams.size());
  if (!candidates.prompts.empty() || RowsForDrafts(streams) == 0 || !DraftsCanPay(streams, price)) {
    return std::vector<int>(streams);
  }
  std::vector<DraftOffer> offers;
  offers.reserve(streams);
  for (const auto entry : candidates.streams)
    offers.push_back(entry->sequence.OfferDraft(DraftRoom(*entry)));
  return ChooseDrafts(offers, RowsForDrafts(streams), price).lengths;
}

// Drafts at most `length` tokens. A draft takes no page that a running sequence may need, and no
// more than `spare_seen` entries of StepBatch::seen.
std::vector<int32_t> Scheduler::FitDraft(Entry& entry, int length, int& spare_seen) {
  const Sequence& sequence = entry.sequence;
  length = std::min(length, entry.table.ReachablePositions(running()) - sequence.length());
  if (sequence.settings().has_penalties()) {
    const int seen_by_each = static_cast<int>(sequence.seen().size()) + length;
    length = std::min(length, spare_seen / std::max(seen_by_each, 1));
    spare_seen -= length * seen_by_each;
  }
  std::vector<int32_t> draft = sequence.Draft(length);
  if (const MaskState* masks = sequence.masks();
      masks != nullptr && masks->stage() == MaskState::Stage::kReady) {
    draft.resize(masks->CountCovered(draft));
  }
  return draft;
}

std::vector<DraftableStream> Scheduler::DraftableStreams(int most) {
  std::vector<DraftableStream> streams;
  if (!waiting_.empty() && vacancies() > 0) return {};
  for (Entry& entry : running_) {
    if (entry.suspended) continue;
    if (std::ssize(streams) == most || entry.planned < entry.sequence.length() - 1) return {};
    const bool is_held_up = entry.has_dropped_row || entry.awaits_mask();
    streams.push_back({entry.id, &entry.sequence, is_held_up ? 0 : DraftRoom(entry)});
  }
  return streams;
}

DraftSteps Scheduler::PlanDraftingLayer(std::span<const DraftableStream> streams,
                                        const StepLimits& limits) {
  REPRISE_CHECK(in_flight_.empty());
  DraftSteps steps(limits);
  for (DraftableStream stream : streams) {
    PageTable& table = live_.at(stream.id)->table;
    const int length = stream.sequence->length();
    stream.room = std::min(stream.room, table.ReachablePositions(running()) - length);
    if (stream.room <= 0 || !table.states()->has_state() || !steps.HasRoomFor(stream)) continue;
    table.Grow(length + stream.room - 1, 0);
    StateUse use = table.states()->ReadAt(length - 1);
    use.target = steps.next_spare_state();
    steps.Add(stream, length - 1, length, table, use);
  }
  return steps;
}

}  // namespace reprise
