#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <functional>
#include <iterator>

#include "engine/base/check.h"
#include "kernels/arithmetic.h"

namespace reprise {
namespace {

void Clear(PlannedStep& step) {
  step.batch.tokens.clear();
  step.batch.spans.clear();
  step.batch.pages.clear();
  step.batch.outputs.clear();
  step.batch.seen.clear();
  step.batch.biases.clear();
  step.batch.masks.clear();
  step.started.clear();
}

}  // namespace

int Scheduler::Entry::horizon() const {
  return std::min(sequence.length() + (awaits_sample() ? 1 : 0), sequence.max_length() - 1);
}

Scheduler::Scheduler(const StepLimits& limits, int pages, PagePool::Hash hash)
    : limits_(limits),
      places_(std::min({limits.sequences, limits.outputs, limits.rows})),
      pool_(pages, hash) {
  REPRISE_CHECK(CeilDiv(limits.context, kPageTokens) <= pages);
}

void Scheduler::Add(SequenceId id, Sequence sequence) {
  REPRISE_CHECK(sequence.max_length() <= limits_.context && !live_.contains(id));
  live_[id] = waiting_.emplace(waiting_.end(), id, std::move(sequence), waiting_, pool_);
}

void Scheduler::Cancel(SequenceId id) {
  if (const auto found = live_.find(id); found != live_.end()) Retire(found->second);
}

void Scheduler::SetHeld(SequenceId id, bool held) {
  const auto found = live_.find(id);
  if (found == live_.end() || found->second->held == held) return;
  const Queue::iterator entry = found->second;
  entry->held = held;
  if (entry->queue != &running_) Move(entry, held ? parked_ : waiting_);
}

const PlannedStep& Scheduler::Plan(int prompt_rows, const std::optional<DraftPrice>& draft_price) {
  REPRISE_CHECK(steps_in_flight() <= 1);
  Clear(step_);
  mask_work_ = 0;
  if (!GrowPageTables()) return step_;
  while (StartNext()) continue;

  Candidates candidates = FindCandidates();
  if (!candidates.must_wait) LeaveOutDebtors(candidates);
  if (!candidates.must_wait && PlanStreams(candidates, draft_price)) {
    const int streams = step_.batch.rows();
    const int spare = limits_.rows - streams;
    PlanPrompts(std::move(candidates.prompts),
                streams == 0 ? spare : std::min(spare, std::max(prompt_rows, streams)));
  }

  if (in_flight_.empty()) pool_.Release(std::exchange(replaced_, {}));
  if (!shares_.empty()) in_flight_.push_back(std::exchange(shares_, {}));
  return step_;
}

std::vector<NewToken> Scheduler::Commit(std::span<const SampledToken> samples) {
  REPRISE_CHECK(!in_flight_.empty());
  pool_.Release(std::exchange(replaced_, {}));
  std::vector<NewToken> tokens;
  tokens.reserve(samples.size());
  for (const Share& share : in_flight_.front()) {
    const size_t outputs = share.scores + share.samples;
    REPRISE_CHECK(outputs <= samples.size());
    CommitShare(share, samples.first(outputs), tokens);
    samples = samples.subspan(outputs);
  }
  in_flight_.pop_front();
  if (in_flight_.empty()) pool_.Release(std::exchange(replaced_, {}));
  return tokens;
}

void Scheduler::Discard() {
  for (const std::vector<Share>& step : std::exchange(in_flight_, {})) {
    for (const Share& share : step) {
      share.entry->planned = share.entry->computed;
      --share.entry->steps_in_flight;
      ForgetIfUnused(share.entry);
    }
  }
  pool_.Release(std::exchange(replaced_, {}));
}

int Scheduler::vacancies() const {
  if (lacks_pages_) return 0;
  return places_ - running() + static_cast<int>(std::ranges::count_if(running_, &Entry::held));
}

int Scheduler::live_pages() const {
  std::vector<int32_t> going = replaced_;
  for (const Entry& entry : leaving_) {
    going.insert(going.end(), entry.table.pages().begin(), entry.table.pages().end());
  }
  return pool_.held_pages() - pool_.FreedBy(std::move(going));
}

// Gives every running sequence a page for its next row. Fails if the step in flight must end first,
// because that frees pages or because it uses those of the sequence to pause.
bool Scheduler::GrowPageTables() {
  for (auto entry = running_.begin(); entry != running_.end(); ++entry) {
    if (entry->held) continue;
    while (entry->table.Missing(entry->horizon()) > pool_.free_pages()) {
      auto paused = YoungestHeld();
      if (paused == running_.end()) --paused;
      if (pages_are_coming() || paused->steps_in_flight > 0) return false;
      Pause(paused);
      if (paused == entry) return true;
    }
    entry->table.Grow(entry->horizon());
  }
  return true;
}

// Starts the oldest waiting sequence, if all its tokens have pages and a page is still left for
// each running one. Without that margin its prompt might be computed only to be dropped at once.
bool Scheduler::StartNext() {
  lacks_pages_ = false;
  if (waiting_.empty() || (running() == places_ && YoungestHeld() == running_.end())) return false;
  const auto entry = waiting_.begin();
  SkipCachedPages(*entry);
  while (running() == places_ ||
         entry->table.Missing(entry->horizon()) + running() > pool_.free_pages()) {
    const auto held = YoungestHeld();
    if (held == running_.end() || held->steps_in_flight > 0) {
      lacks_pages_ = held == running_.end() && !pages_are_coming();
      DropPages(*entry);
      return false;
    }
    Pause(held);
  }
  entry->table.Grow(entry->horizon());
  Move(entry, running_);
  step_.started.push_back(entry->id);
  return true;
}

void Scheduler::SkipCachedPages(Entry& entry) {
  entry.table.Reuse(entry.sequence.first_wanted_row(), replaced_);
  entry.computed = std::max(entry.computed, entry.table.shared_positions());
  entry.planned = std::max(entry.planned, entry.computed);
}

void Scheduler::CommitShare(const Share& share, std::span<const SampledToken> samples,
                            std::vector<NewToken>& tokens) {
  const Queue::iterator entry = share.entry;
  for (const SampledToken& score : samples.first(share.scores)) {
    Accept(entry, score, NewToken::Kind::kScore, tokens);
  }
  const int accepted = AcceptSamples(share, samples.subspan(share.scores), tokens);
  const int rejected = static_cast<int>(share.draft.size()) - accepted;
  entry->planned -= rejected;
  // A row past its length was planned on a sample that it did not take.
  entry->computed =
      std::max(entry->computed, std::min(share.end - rejected, entry->sequence.length()));
  entry->table.Publish(entry->computed, replaced_);
  --entry->steps_in_flight;
  ForgetIfUnused(entry);
}

// Takes samples for as long as the rows before them had the right tokens. Returns how many of the
// draft's were right.
int Scheduler::AcceptSamples(const Share& share, std::span<const SampledToken> samples,
                             std::vector<NewToken>& tokens) {
  if (samples.empty()) return 0;
  const size_t first = tokens.size();
  const int drafted = static_cast<int>(share.draft.size());
  int accepted = 0;
  while (Accept(share.entry, samples[accepted], NewToken::Kind::kSample, tokens, share.no_mask) &&
         accepted < drafted && samples[accepted].token == share.draft[accepted]) {
    ++accepted;
  }
  for (size_t i = first; i < tokens.size(); ++i) {
    tokens[i].following = static_cast<int>(tokens.size() - 1 - i);
  }
  if (drafted > 0 && tokens.size() > first) {
    ++draft_totals_.drafts;
    draft_totals_.tokens += drafted;
    draft_totals_.accepted += accepted;
  }
  return accepted;
}

// Returns whether the sequence goes on.
bool Scheduler::Accept(Queue::iterator entry, const SampledToken& sample, NewToken::Kind kind,
                       std::vector<NewToken>& tokens, const absl::Status& no_mask) {
  bool failed = sample.token == SampledToken::kNotFinite;
  // The fault may lie in any of its pages, and would fail every request with that prefix.
  if (failed) entry->table.Withdraw();
  if (entry->queue == &leaving_) return false;
  if (kind == NewToken::Kind::kScore) {
    entry->sequence.CountScore();
  } else {
    failed = failed || !no_mask.ok() || !entry->sequence.Append(sample.token);
  }
  const bool is_last = failed || entry->sequence.is_complete();
  tokens.push_back({.id = entry->id,
                    .sample = &sample,
                    .kind = failed ? NewToken::Kind::kFailure : kind,
                    .is_last = is_last,
                    .cached_tokens = entry->cached_tokens,
                    .no_mask = no_mask});
  if (is_last) Retire(entry);
  return !is_last;
}

void Scheduler::Pause(Queue::iterator entry) {
  DropPages(*entry);
  Move(entry, entry->held ? parked_ : waiting_);
  ++preemptions_;
}

void Scheduler::Retire(Queue::iterator entry) {
  if (entry->queue != &waiting_ || entry == waiting_.begin()) lacks_pages_ = false;
  live_.erase(entry->id);
  Move(entry, leaving_);
  ForgetIfUnused(entry);
}

void Scheduler::ForgetIfUnused(Queue::iterator entry) {
  if (entry->queue != &leaving_ || entry->steps_in_flight > 0) return;
  DropPages(*entry);
  leaving_.erase(entry);
}

// Among those that run. The end, if there is none.
Scheduler::Queue::iterator Scheduler::YoungestHeld() {
  const auto found = std::find_if(running_.rbegin(), running_.rend(), std::mem_fn(&Entry::held));
  return found == running_.rend() ? running_.end() : std::prev(found.base());
}

void Scheduler::DropPages(Entry& entry) {
  entry.table.Clear();
  entry.planned = entry.computed = 0;
}

// Keeps the order of age. A paused sequence is older than all that have yet to start, so a long
// queue does not make the search for its place long.
void Scheduler::Move(Queue::iterator entry, Queue& to) {
  const auto is_younger = [&](const Entry& other) { return other.id > entry->id; };
  const bool goes_last = &to == &parked_ || to.empty() || !is_younger(to.back());
  const auto before = goes_last ? to.end() : std::ranges::find_if(to, is_younger);
  to.splice(before, *entry->queue, entry);
  entry->queue = &to;
}

}  // namespace reprise
