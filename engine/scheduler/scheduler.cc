#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <functional>
#include <iterator>

#include "absl/container/flat_hash_set.h"
#include "engine/base/arithmetic.h"
#include "engine/base/check.h"

namespace reprise {
namespace {

void Clear(PlannedStep& step) {
  step.batch.tokens.clear();
  step.batch.spans.clear();
  step.batch.pages.clear();
  step.batch.outputs.clear();
  step.batch.seen.clear();
  step.started.clear();
}

template <typename T>
int32_t Size(const T& items) {
  return static_cast<int32_t>(items.size());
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

const PlannedStep& Scheduler::Plan(int prompt_rows) {
  REPRISE_CHECK(steps_in_flight() <= 1);
  Clear(step_);
  if (!GrowPageTables()) return step_;
  while (StartNext()) continue;

  std::vector<Queue::iterator> prompts;
  int seen_tokens = 0;
  for (auto entry = running_.begin(); entry != running_.end(); ++entry) {
    if (entry->held || entry->rows_left() == 0) continue;
    seen_tokens += Size(entry->sequence.seen());
    if (seen_tokens > StepLimits::kSeenTokens) break;
    if (entry->rows_left() == 1) {
      PlanRows(entry, 1);
    } else {
      prompts.push_back(entry);
    }
  }
  const int streams = step_.batch.rows();
  const int spare = limits_.rows - streams;
  PlanPrompts(std::move(prompts),
              streams == 0 ? spare : std::min(spare, std::max(prompt_rows, streams)));

  if (in_flight_.empty()) pool_.Release(std::exchange(replaced_, {}));
  if (!shares_.empty()) in_flight_.push_back(std::exchange(shares_, {}));
  return step_;
}

std::vector<NewToken> Scheduler::Commit(std::span<const SampledToken> samples) {
  REPRISE_CHECK(!in_flight_.empty());
  pool_.Release(std::exchange(replaced_, {}));
  std::vector<NewToken> tokens;
  tokens.reserve(samples.size());
  for (const auto& [entry, end, outputs] : in_flight_.front()) {
    REPRISE_CHECK(outputs <= Size(samples));
    // A row past its length was planned on a sample that it did not take.
    entry->computed = std::max(entry->computed, std::min(end, entry->sequence.length()));
    entry->table.Publish(entry->computed, replaced_);
    for (const SampledToken& sample : samples.first(outputs)) Accept(entry, sample, tokens);
    samples = samples.subspan(outputs);
    --entry->steps_in_flight;
    ForgetIfUnused(entry);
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

// Steps serve the oldest and the shortest prompts first by turns, so that a long prompt neither
// starves nor keeps short ones waiting. A prompt whose next page another is computing waits for it.
void Scheduler::PlanPrompts(std::vector<Queue::iterator> prompts, int rows) {
  if (prompts.empty()) return;
  absl::flat_hash_set<PageKey, PagePool::Hash> coming(0, PageKey::Hash);
  const auto note_coming = [&coming](const Entry& entry) {
    if (entry.table.CanShareNext(entry.planned)) coming.insert(entry.table.NextKey());
  };
  std::ranges::for_each(running_, note_coming);
  if (shortest_first_) {
    std::ranges::sort(prompts, {},
                      [](auto entry) { return std::pair(entry->rows_left(), entry->id); });
  }
  for (const auto entry : prompts) {
    if (rows == 0) break;
    SkipCachedPages(*entry);
    const PageTable& table = entry->table;
    const bool wants_page =
        table.CanShareNext(entry->sequence.length() - 1) && !table.CanShareNext(entry->planned);
    if (wants_page && coming.contains(table.NextKey())) continue;
    const int taken = std::min(rows, entry->rows_left());
    PlanRows(entry, taken);
    note_coming(*entry);
    rows -= taken;
  }
  if (!shares_.empty()) shortest_first_ = !shortest_first_;
}

void Scheduler::PlanRows(Queue::iterator entry, int rows) {
  StepBatch& batch = step_.batch;
  const Sequence& sequence = entry->sequence;
  const int begin = entry->planned;
  const int end = begin + rows;
  const bool samples = end == entry->horizon();

  batch.spans.push_back({.first_row = batch.rows(),
                         .rows = rows,
                         .first_position = begin,
                         .first_page = Size(batch.pages)});
  const std::span pages = entry->table.pages().first(CeilDiv(end, kPageTokens));
  batch.pages.insert(batch.pages.end(), pages.begin(), pages.end());
  if (entry->awaits_sample()) {
    batch.tokens.push_back(SampleOfPreviousStep(entry->last_output));
  } else {
    batch.tokens.insert(batch.tokens.end(), sequence.tokens().begin() + begin,
                        sequence.tokens().begin() + end);
  }
  if (samples) {
    entry->last_output = Size(batch.outputs);
    batch.outputs.push_back({.row = batch.rows() - 1,
                             .position = end - 1,
                             .first_seen = Size(batch.seen),
                             .seen_count = Size(sequence.seen()),
                             .settings = sequence.settings()});
    batch.seen.insert(batch.seen.end(), sequence.seen().begin(), sequence.seen().end());
  }

  entry->cached_tokens += std::max(begin - entry->furthest, 0);
  entry->furthest = std::max(entry->furthest, end);
  entry->planned = end;
  ++entry->steps_in_flight;
  shares_.push_back({entry, end, samples ? 1 : 0});
}

// The last token's row is always computed, for its logits.
void Scheduler::SkipCachedPages(Entry& entry) {
  entry.table.Reuse(entry.sequence.length() - 1, replaced_);
  entry.computed = std::max(entry.computed, entry.table.shared_positions());
  entry.planned = std::max(entry.planned, entry.computed);
}

void Scheduler::Accept(Queue::iterator entry, const SampledToken& sample,
                       std::vector<NewToken>& tokens) {
  const bool failed = sample.token == SampledToken::kNotFinite;
  // The fault may lie in any of its pages, and would fail every request with that prefix.
  if (failed) entry->table.Withdraw();
  if (entry->queue == &leaving_) return;
  if (!failed) entry->sequence.Append(sample.token);
  const bool is_last = failed || entry->sequence.length() == entry->sequence.max_length();
  tokens.push_back({entry->id, &sample, is_last, entry->cached_tokens});
  if (is_last) Retire(entry);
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
