// The part of Scheduler that chooses a step's rows among the running sequences.
#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/scheduler/scheduler.h"
#include "engine/scheduler/step_outputs.h"

namespace reprise {
namespace {

template <typename T>
int32_t Size(const T& items) {
  return static_cast<int32_t>(items.size());
}

}  // namespace

Scheduler::Candidates Scheduler::FindCandidates() {
  Candidates found;
  found.streams.reserve(running_.size());
  for (auto entry = running_.begin(); entry != running_.end(); ++entry) {
    if (entry->suspended || entry->has_dropped_row || entry->leader) continue;
    found.some_await_drafts |= entry->awaits_draft();
    // A row is not sampled while its mask, which was late once, is still being made.
    if (entry->rows_left() <= (entry->awaits_mask() ? 1 : 0)) continue;
    const int seen = Size(entry->sequence.seen());
    if (seen > found.spare_seen) break;
    found.spare_seen -= seen;
    (entry->rows_left() == 1 ? found.streams : found.prompts).push_back(entry);
  }
  return found;
}

// Returns false, having planned nothing, if it is better to wait for the step in flight: some
// stream has to wait for that step, and no stream can continue from its unseen samples. Otherwise
// streams that draft would fall into alternate steps.
bool Scheduler::PlanStreams(Candidates& candidates, const std::optional<DraftPrice>& draft_price) {
  const std::vector<Queue::iterator>& streams = candidates.streams;
  const std::vector<int> lengths =
      draft_price ? DraftLengths(candidates, *draft_price) : std::vector<int>(streams.size());
  bool some_wait = candidates.some_await_drafts;
  bool some_overlap = false;
  for (size_t i = 0; i < streams.size(); ++i) {
    if (streams[i]->awaits_sample()) (lengths[i] > 0 ? some_wait : some_overlap) = true;
  }
  if (some_wait && !some_overlap) return false;

  for (size_t i = 0; i < streams.size(); ++i) {
    if (!HasStateToRun(*streams[i])) continue;
    if (lengths[i] == 0) {
      PlanRows(streams[i], 1);
    } else if (!streams[i]->awaits_sample()) {
      PlanRows(streams[i], 1, FitDraft(*streams[i], lengths[i], candidates.spare_seen));
    }
  }
  return true;
}

// Steps alternate between oldest prompt first and shortest prompt first, so that a long prompt
// neither starves nor keeps short ones waiting. If another sequence is computing a prompt's next
// page, the prompt waits to share that page, unless layers are recurrent (see following.cc).
void Scheduler::PlanPrompts(std::vector<Queue::iterator> prompts, int rows) {
  if (prompts.empty()) return;
  absl::flat_hash_set<PageKey, PagePool::Hash> pages_in_flight(0, PageKey::Hash);
  const auto note_page_in_flight = [&pages_in_flight](const Entry& entry) {
    if (entry.table.CanShareNext(entry.planned)) pages_in_flight.insert(entry.table.NextKey());
  };
  std::ranges::for_each(running_, note_page_in_flight);
  if (shortest_first_) SortShortestFirst(prompts);
  for (const auto entry : prompts) {
    if (rows == 0) break;
    const PageTable& table = entry->table;
    const int first_wanted = entry->sequence.first_wanted_row();
    const bool wants_page = table.CanShareNext(first_wanted) && !table.CanShareNext(entry->planned);
    if (!HasStateToRun(*entry)) continue;
    if (!is_recurrent() && wants_page && pages_in_flight.contains(table.NextKey())) continue;
    // Each row from the first wanted one on has an output, unless it is exported.
    const int spare_outputs =
        entry->sequence.exports() ? rows : limits_.outputs - Size(step_.batch.outputs);
    int taken = std::min({rows, entry->rows_left() - (entry->awaits_mask() ? 1 : 0),
                          std::max(first_wanted - entry->planned, 0) + spare_outputs,
                          table.ReachablePositions(running() - 1) - entry->planned});
    if (taken == 0) continue;
    if (is_recurrent()) taken = table.states()->SpanEnd(entry->planned + taken) - entry->planned;
    PlanRows(entry, taken);
    note_page_in_flight(*entry);
    rows -= taken;
  }
  if (!spans_.empty()) shortest_first_ = !shortest_first_;
}

// Adds a span to the step: `rows` of the sequence's own tokens, and then `draft`. The pools must
// have the pages that the sequence lacks for them.
void Scheduler::PlanRows(Queue::iterator entry, int rows, std::vector<int32_t> draft) {
  StepBatch& batch = step_.batch;
  const Sequence& sequence = entry->sequence;
  const int begin = entry->planned;
  const bool is_sampled = begin + rows >= sequence.length() && !sequence.exports();
  const int end = begin + rows + Size(draft);

  batch.spans.push_back({.first_row = batch.rows(),
                         .rows = end - begin,
                         .first_position = begin,
                         .first_page = Size(batch.pages),
                         .adapter = sequence.adapter()});
  entry->table.Grow(end, end);
  entry->table.AppendTo(batch, end);
  if (entry->awaits_sample()) {
    batch.tokens.push_back(SampleOfPreviousStep(entry->last_output));
  } else {
    const std::span tokens = std::span(sequence.tokens()).subspan(begin, rows);
    batch.tokens.insert(batch.tokens.end(), tokens.begin(), tokens.end());
  }
  batch.tokens.insert(batch.tokens.end(), draft.begin(), draft.end());

  if (StateTable* states = entry->table.states()) {
    const int logged = is_sampled ? sequence.UncertainRows(Size(draft)) : 0;
    batch.state_uses.push_back(states->PlanSpan(begin, end, logged));
  }

  const int exported =
      sequence.exports() ? std::max(end - std::max(begin, sequence.first_wanted_row()), 0) : 0;
  const RowRange last_rows = {batch.rows() - exported, exported};
  if (exported > 0) {
    if (step_.exported.count == 0) step_.exported.first = last_rows.first;
    step_.exported.count = batch.rows() - step_.exported.first;
  }
  const int scores = sequence.exports() ? 0 : AddScores(sequence, batch);
  const int samples = is_sampled ? 1 + Size(draft) : 0;
  int32_t first_mask_word = kNoMask;
  if (samples > 0) {
    entry->last_output = Size(batch.outputs);
    AddSamples(sequence, draft, batch);
    if (const MaskState* masks = sequence.masks()) {
      first_mask_word = AddBlankMasks(samples, masks->mask_words(), batch);
    }
  }

  entry->cached_tokens += std::max(begin - entry->furthest, 0);
  entry->furthest = std::max(entry->furthest, end);
  entry->planned = end;
  ++entry->steps_in_flight;
  spans_.push_back(
      {entry, end, scores, samples, std::move(draft), first_mask_word, samples, last_rows});
}

// Called after all rows are planned, so that no snapshot takes a state that a sequence needs to
// run. Prompts come last in a step, and their snapshots are worth the most.
void Scheduler::PlanSnapshots() {
  for (int i = Size(spans_) - 1; i >= 0; --i) {
    spans_[i].entry->table.states()->PlanSnapshot(step_.batch.state_uses[i]);
  }
}

// If fewer sequences run than there are states, only steps in flight can be holding the rest, so a
// sequence waits for one rather than evict the snapshot that it resumes from.
bool Scheduler::HasStateToRun(const Entry& entry) const {
  return !is_recurrent() || entry.table.states()->CanRun(running() == limits_.states);
}

}  // namespace reprise
