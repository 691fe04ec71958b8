#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <functional>
#include <iterator>

#include "engine/base/check.h"
#include "kernels/arithmetic.h"

namespace reprise {
namespace {

constexpr int kMaxCommitsBetweenPlans = 2;

void Clear(PlannedStep& step) {
  step.batch.tokens.clear();
  step.batch.spans.clear();
  step.batch.pages.clear();
  step.batch.window_pages.clear();
  step.batch.state_uses.clear();
  step.batch.outputs.clear();
  step.batch.seen.clear();
  step.batch.biases.clear();
  step.batch.masks.clear();
  step.started.clear();
  step.exported = {};
}

}  // namespace

int Scheduler::Entry::plannable_end() const {
  return std::min(sequence.length() + (awaits_sample() ? 1 : 0), sequence.rows_end());
}

// A stream needs the page of its next row. A prompt keeps one window's worth, which lets it go on
// whenever it has no rows in flight.
int Scheduler::Entry::window_end() const {
  if (table.window() == nullptr || rows_left() == 1) return plannable_end();
  return std::min(plannable_end(), table.window()->one_window_end());
}

Scheduler::Scheduler(const StepLimits& limits, int pages, const SlidingPools& sliding,
                     PagePool::Hash hash)
    : limits_(limits),
      max_running_(std::min({limits.sequences, limits.outputs, limits.rows})),
      pools_{PagePool(pages, hash), PagePool(sliding.pages, hash), sliding.window,
             PagePool(limits.states, hash)} {
  if (is_recurrent()) max_running_ = std::min(max_running_, limits.states);
  REPRISE_CHECK(!is_recurrent() || sliding.window == 0);
  REPRISE_CHECK(CeilDiv(limits.context, kPageTokens) <= pages);
  REPRISE_CHECK(sliding.window == 0 || PagesInWindow(sliding.window) <= sliding.pages);
}

void Scheduler::Add(SequenceId id, Sequence sequence) {
  std::vector<Sequence> group;
  group.push_back(std::move(sequence));
  AddGroup(id, std::move(group));
}

void Scheduler::AddGroup(SequenceId first_id, std::vector<Sequence> sequences) {
  for (size_t i = 0; i < sequences.size(); ++i) {
    const SequenceId id = first_id + i;
    REPRISE_CHECK(sequences[i].max_length() <= limits_.context && !live_.contains(id));
    const auto entry =
        deferred_.emplace(deferred_.end(), id, std::move(sequences[i]), deferred_, pools_);
    entry->later_in_group = static_cast<int>(sequences.size() - 1 - i);
    live_[id] = entry;
    if (i == 0) JoinLine(entry);
  }
}

void Scheduler::Cancel(SequenceId id) {
  if (const auto found = live_.find(id); found != live_.end()) Retire(found->second);
}

void Scheduler::SetSuspended(SequenceId id, bool suspended) {
  const auto found = live_.find(id);
  if (found == live_.end() || found->second->suspended == suspended) return;
  const Queue::iterator entry = found->second;
  entry->suspended = suspended;
  if (entry->queue == &running_ || entry->queue == &deferred_) return;
  Move(entry, suspended ? waiting_suspended_ : waiting_);
}

const PlannedStep& Scheduler::Plan(int prompt_rows, const std::optional<DraftPrice>& draft_price) {
  REPRISE_CHECK(steps_in_flight() <= 1 && !has_open_step_);
  Clear(step_);
  if (!GrowPageTables()) return step_;
  while (StartNext()) continue;

  Candidates candidates = FindCandidates();
  if (PlanStreams(candidates, draft_price)) {
    const int streams = step_.batch.rows();
    const int spare = limits_.rows - streams;
    PlanPrompts(std::move(candidates.prompts),
                streams == 0 ? spare : std::min(spare, std::max(prompt_rows, streams)));
  }

  if (is_recurrent()) PlanSnapshots();
  if (!spans_.empty()) in_flight_.push_back(std::exchange(spans_, {}));
  has_open_step_ = !step_.batch.masks.empty();
  if (has_open_step_ && !lacks_masks()) Seal();
  return step_;
}

std::vector<NewToken> Scheduler::Commit(std::span<const SampledToken> samples) {
  REPRISE_CHECK(steps_in_flight() > (has_open_step_ ? 1 : 0));
  pools_.ReleaseDeferred();
  std::vector<NewToken> tokens;
  tokens.reserve(samples.size());
  for (const PlannedSpan& span : in_flight_.front()) {
    const size_t outputs = span.scores + span.samples;
    REPRISE_CHECK(outputs <= samples.size());
    CommitSpan(span, samples.first(outputs), tokens);
    samples = samples.subspan(outputs);
  }
  in_flight_.pop_front();
  if (in_flight_.empty()) pools_.ReleaseDeferred();
  return tokens;
}

void Scheduler::Discard() {
  has_open_step_ = false;
  for (const std::vector<PlannedSpan>& step : std::exchange(in_flight_, {})) {
    for (const PlannedSpan& span : step) {
      span.entry->planned = span.entry->computed;
      span.entry->has_dropped_row = false;
      --span.entry->steps_in_flight;
      if (is_recurrent() && span.entry->queue == &running_ && span.entry->steps_in_flight == 0) {
        Preempt(span.entry);
      }
      EraseIfUnused(span.entry);
    }
  }
  pools_.ReleaseDeferred();
}

int Scheduler::vacancies() const {
  if (lacks_pages_) return 0;
  return max_running_ - running() +
         static_cast<int>(std::ranges::count_if(running_, &Entry::suspended));
}

int Scheduler::live_pages() const {
  std::vector<int32_t> ending;
  for (const Entry& entry : ended_) {
    ending.insert(ending.end(), entry.table.pages().begin(), entry.table.pages().end());
  }
  return pools_.full.HeldWithout(std::move(ending));
}

int Scheduler::live_window_pages() const {
  if (pools_.window == 0) return 0;
  std::vector<int32_t> ending;
  for (const Entry& entry : ended_) {
    const std::deque<int32_t>& pages = entry.table.window()->pages();
    ending.insert(ending.end(), pages.begin(), pages.end());
  }
  return pools_.sliding.HeldWithout(std::move(ending));
}

double Scheduler::usage() const {
  return std::max(static_cast<double>(live_pages()) / pools_.full.size(),
                  static_cast<double>(live_window_pages()) / std::max(pools_.sliding.size(), 1));
}

double Scheduler::state_usage() const {
  if (!is_recurrent()) return 0;
  const auto has_state = [](const Entry& entry) { return entry.table.states()->has_state(); };
  return static_cast<double>(std::ranges::count_if(running_, has_state)) / limits_.states;
}

// Lets every running sequence skip what has been cached since the last plan, and gives it the pages
// for its next row, preempting sequences if necessary. Returns false if the step in flight must end
// first, because its commit frees pages or because it uses the pages of the sequence to be
// preempted.
bool Scheduler::GrowPageTables() {
  for (auto entry = running_.begin(); entry != running_.end(); ++entry) {
    if (entry->suspended) continue;
    if (is_recurrent()) {
      CheckLeader(entry);
    } else {
      SkipCachedPages(*entry);
    }
    while (!HasRoom(*entry, 0)) {
      auto victim = YoungestSuspended();
      if (victim == running_.end()) --victim;
      if (commit_will_free_pages() || victim->steps_in_flight > 0) return false;
      // Any commit may move a window past some pages.
      if (!in_flight_.empty() && !entry->table.CanGrowWindow(entry->window_end(), 0)) return false;
      Preempt(victim);
      if (victim == entry) return true;
    }
    entry->table.Grow(entry->plannable_end(), entry->window_end());
  }
  return true;
}

// Whether `entry` can have the pages that it needs to run, and leave `spare` free in each pool.
bool Scheduler::HasRoom(const Entry& entry, int spare) {
  return entry.table.CanGrowFull(entry.plannable_end(), spare) &&
         entry.table.CanGrowWindow(entry.window_end(), spare);
}

void Scheduler::JoinLine(Queue::iterator entry) {
  entry->ticket = next_ticket_++;
  Move(entry, entry->suspended ? waiting_suspended_ : waiting_);
}

// Called when `entry` leaves the line. Skips those of its group that have been cancelled.
void Scheduler::LetNextOfGroupJoinLine(Entry& entry) {
  const SequenceId last = entry.id + std::exchange(entry.later_in_group, 0);
  for (SequenceId id = entry.id + 1; id <= last; ++id) {
    if (const auto found = live_.find(id); found != live_.end()) return JoinLine(found->second);
  }
}

// Starts the oldest waiting sequence, if there are pages for all its tokens, or for a window of
// them, and one more for each running sequence. Without that margin, its prompt might be computed
// only to be preempted at once. Returns whether it started one.
bool Scheduler::StartNext() {
  lacks_pages_ = false;
  if (waiting_.empty() || (running() == max_running_ && YoungestSuspended() == running_.end()))
    return false;
  const auto entry = waiting_.begin();
  SkipCachedPages(*entry);
  while (running() == max_running_ || !HasRoom(*entry, running())) {
    const auto victim = YoungestSuspended();
    if (victim == running_.end() || victim->steps_in_flight > 0) {
      lacks_pages_ = victim == running_.end() && !commit_will_free_pages();
      ReleasePages(*entry);
      return false;
    }
    Preempt(victim);
  }
  entry->table.Grow(entry->plannable_end(), entry->window_end());
  Move(entry, running_);
  if (is_recurrent()) ChooseLeader(entry);
  step_.started.push_back(entry->id);
  LetNextOfGroupJoinLine(*entry);
  return true;
}

void Scheduler::SkipCachedPages(Entry& entry) {
  int end = entry.sequence.first_wanted_row();
  // A long run of cached pages may have no cached window, and would be searched in every plan. So a
  // running sequence looks only as far as another can have got since the last plan.
  if (pools_.window > 0 && entry.queue == &running_) {
    end = std::min(end, entry.planned + kMaxCommitsBetweenPlans * limits_.rows + kPageTokens);
  }
  entry.table.Reuse(end, entry.planned);
  if (in_flight_.empty()) pools_.ReleaseDeferred();
  entry.computed = std::max(entry.computed, entry.table.shared_positions());
  entry.planned = std::max(entry.planned, entry.computed);
}

void Scheduler::CommitSpan(const PlannedSpan& span, std::span<const SampledToken> samples,
                           std::vector<NewToken>& tokens) {
  const Queue::iterator entry = span.entry;
  for (const SampledToken& score : samples.first(span.scores)) {
    Accept(entry, score, NewToken::Kind::kScore, tokens);
  }
  if (span.exported.count > 0) Export(span, tokens);
  const int accepted =
      AcceptSamples(span, samples.subspan(span.scores, span.usable_samples), tokens);
  // A row whose sample was dropped counts as never run, like those of a rejected draft.
  const bool is_dropped = span.samples > 0 && span.usable_samples == 0;
  if (is_dropped) entry->has_dropped_row = false;
  const int rejected = static_cast<int>(span.draft.size()) - accepted + (is_dropped ? 1 : 0);
  entry->planned -= rejected;
  // A row past the sequence's length was planned on a sample that the sequence did not take.
  entry->computed =
      std::max(entry->computed, std::min(span.end - rejected, entry->sequence.length()));
  entry->table.Advance(entry->computed);
  --entry->steps_in_flight;
  EraseIfUnused(entry);
}

void Scheduler::Export(const PlannedSpan& span, std::vector<NewToken>& tokens) {
  const Queue::iterator entry = span.entry;
  if (entry->queue == &ended_) return;
  entry->sequence.CountExported(span.end);
  tokens.push_back({.id = entry->id,
                    .kind = NewToken::Kind::kRows,
                    .is_last = entry->sequence.is_complete(),
                    .cached_tokens = entry->cached_tokens,
                    .rows = span.exported});
  if (tokens.back().is_last) Retire(entry);
}

// Accepts samples up to the first that differs from the draft. Returns how many of the draft's
// tokens were right.
int Scheduler::AcceptSamples(const PlannedSpan& span, std::span<const SampledToken> samples,
                             std::vector<NewToken>& tokens) {
  if (samples.empty()) return 0;
  const size_t first = tokens.size();
  const int drafted = static_cast<int>(span.draft.size());
  int accepted = 0;
  while (Accept(span.entry, samples[accepted], NewToken::Kind::kSample, tokens) &&
         accepted + 1 < std::ssize(samples) && samples[accepted].token == span.draft[accepted]) {
    ++accepted;
  }
  for (size_t i = first; i < tokens.size(); ++i) {
    tokens[i].later_in_step = static_cast<int>(tokens.size() - 1 - i);
  }
  if (drafted > 0 && tokens.size() > first) {
    ++draft_totals_.drafts;
    draft_totals_.tokens += drafted;
    draft_totals_.accepted += accepted;
  }
  return accepted;
}

// Gives one sample or score to a sequence, and reports it in `tokens`. Returns whether the sequence
// continues.
bool Scheduler::Accept(Queue::iterator entry, const SampledToken& sample, NewToken::Kind kind,
                       std::vector<NewToken>& tokens) {
  bool failed = sample.token == SampledToken::kNotFinite;
  // The fault may be in any of the sequence's pages, and would fail every request with that prefix.
  if (failed) entry->table.Withdraw();
  if (entry->queue == &ended_) return false;
  NewToken token = {.id = entry->id, .sample = &sample, .cached_tokens = entry->cached_tokens};
  if (kind == NewToken::Kind::kScore) {
    entry->sequence.CountScore();
  } else {
    if (const MaskState* masks = entry->sequence.masks()) {
      token.mask_status = masks->status();
      token.rules_out_calls = !failed && masks->RulesOutCalls(sample.token);
    }
    failed = failed || !token.mask_status.ok() || !entry->sequence.Append(sample.token);
  }
  const bool is_last = failed || entry->sequence.is_complete();
  token.kind = failed ? NewToken::Kind::kFailure : kind;
  token.is_last = is_last;
  tokens.push_back(std::move(token));
  if (is_last) Retire(entry);
  return !is_last;
}

void Scheduler::Preempt(Queue::iterator entry) {
  ReleasePages(*entry);
  Move(entry, entry->suspended ? waiting_suspended_ : waiting_);
  ++preemptions_;
}

// Ends a sequence. Its entry and its pages stay until no step in flight uses them.
void Scheduler::Retire(Queue::iterator entry) {
  if (entry->queue != &waiting_ || entry == waiting_.begin()) lacks_pages_ = false;
  if (entry->queue != &deferred_) LetNextOfGroupJoinLine(*entry);
  live_.erase(entry->id);
  Move(entry, ended_);
  EraseIfUnused(entry);
}

void Scheduler::EraseIfUnused(Queue::iterator entry) {
  if (entry->queue != &ended_ || entry->steps_in_flight > 0) return;
  ReleasePages(*entry);
  ended_.erase(entry);
}

// The youngest running sequence that is suspended, or running_.end().
Scheduler::Queue::iterator Scheduler::YoungestSuspended() {
  const auto found =
      std::find_if(running_.rbegin(), running_.rend(), std::mem_fn(&Entry::suspended));
  return found == running_.rend() ? running_.end() : std::prev(found.base());
}

void Scheduler::ReleasePages(Entry& entry) {
  entry.table.Clear();
  entry.leader.reset();
  entry.planned = entry.computed = 0;
}

// Keeps `to` sorted by age. The search is short even in a long queue, because a preempted sequence
// is older than all that have never started.
void Scheduler::Move(Queue::iterator entry, Queue& to) {
  const auto is_younger = [&](const Entry& other) { return other.ticket > entry->ticket; };
  const bool goes_last = &to == &waiting_suspended_ || to.empty() || !is_younger(to.back());
  const auto before = goes_last ? to.end() : std::ranges::find_if(to, is_younger);
  to.splice(before, *entry->queue, entry);
  entry->queue = &to;
}

}  // namespace reprise
