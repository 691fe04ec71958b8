#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <iterator>
#include <utility>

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

int Scheduler::Entry::missing_pages() const {
  return static_cast<int>(CeilDiv(horizon(), kPageTokens)) - Size(pages);
}

Scheduler::Scheduler(const StepLimits& limits, int pages) : limits_(limits), pool_(pages) {
  REPRISE_CHECK(CeilDiv(limits.context, kPageTokens) <= pages);
}

void Scheduler::Add(SequenceId id, Sequence sequence) {
  REPRISE_CHECK(sequence.max_length() <= limits_.context && !live_.contains(id));
  waiting_.push_back({.id = id, .sequence = std::move(sequence), .queue = &waiting_});
  live_[id] = std::prev(waiting_.end());
}

void Scheduler::Cancel(SequenceId id) {
  if (const auto found = live_.find(id); found != live_.end()) Retire(found->second);
}

const PlannedStep& Scheduler::Plan() {
  REPRISE_CHECK(steps_in_flight() <= 1);
  Clear(step_);
  if (!GrowPageTables()) return step_;

  bool has_room = true;
  for (auto entry = running_.begin(); entry != running_.end(); ++entry) has_room &= PlanRows(entry);
  while (has_room && StartNext()) has_room = PlanRows(std::prev(running_.end()));

  if (!shares_.empty()) in_flight_.push_back(std::exchange(shares_, {}));
  return step_;
}

std::vector<NewToken> Scheduler::Commit(std::span<const SampledToken> samples) {
  REPRISE_CHECK(!in_flight_.empty());
  std::vector<NewToken> tokens;
  tokens.reserve(samples.size());
  for (const auto& [entry, outputs] : in_flight_.front()) {
    REPRISE_CHECK(outputs <= Size(samples));
    for (const SampledToken& sample : samples.first(outputs)) {
      if (entry->queue == &leaving_) break;
      const bool failed = sample.token == SampledToken::kNotFinite;
      if (!failed) entry->sequence.Append(sample.token);
      const bool is_last = failed || entry->sequence.length() == entry->sequence.max_length();
      tokens.push_back({entry->id, &sample, is_last});
      if (is_last) Retire(entry);
    }
    samples = samples.subspan(outputs);
    --entry->steps_in_flight;
    ForgetIfUnused(entry);
  }
  in_flight_.pop_front();
  return tokens;
}

int Scheduler::live_pages() const {
  int pages = 0;
  for (const Entry& entry : running_) pages += Size(entry.pages);
  return pages;
}

// Gives every running sequence a page for its next row. Fails if pages run out while a step is in
// flight: that step may free some, and until it ends a pause could not.
bool Scheduler::GrowPageTables() {
  for (auto entry = running_.begin(); entry != running_.end(); ++entry) {
    while (!pool_.Take(entry->missing_pages(), entry->pages)) {
      if (!in_flight_.empty()) return false;
      const bool is_youngest = std::next(entry) == running_.end();
      PauseYoungest();
      if (is_youngest) return true;
    }
  }
  return true;
}

void Scheduler::PauseYoungest() {
  const auto entry = std::prev(running_.end());
  pool_.Release(entry->pages);
  entry->planned = 0;
  Move(entry, waiting_, waiting_.begin());
  ++preemptions_;
}

// Starts the oldest waiting sequence, if all its tokens have pages and a page is still left for
// each running one. Without that margin its prompt might be computed only to be dropped at once.
bool Scheduler::StartNext() {
  if (waiting_.empty() || running() >= std::min(limits_.sequences, limits_.outputs)) return false;
  const auto entry = waiting_.begin();
  if (entry->missing_pages() + running() > pool_.free_pages()) return false;
  pool_.Take(entry->missing_pages(), entry->pages);
  Move(entry, running_, running_.end());
  step_.started.push_back(entry->id);
  return true;
}

// Adds as many of the sequence's rows as fit. Returns whether the step has room for more.
bool Scheduler::PlanRows(Queue::iterator entry) {
  StepBatch& batch = step_.batch;
  const Sequence& sequence = entry->sequence;
  const int begin = entry->planned;
  const int end = std::min(entry->horizon(), begin + limits_.rows - batch.rows());
  if (begin == end) return batch.rows() < limits_.rows;
  const bool samples = end == entry->horizon();
  if (samples && Size(batch.seen) + Size(sequence.seen()) > StepLimits::kSeenTokens) return false;

  batch.spans.push_back({.first_row = batch.rows(),
                         .rows = end - begin,
                         .first_position = begin,
                         .first_page = Size(batch.pages)});
  batch.pages.insert(batch.pages.end(), entry->pages.begin(),
                     entry->pages.begin() + CeilDiv(end, kPageTokens));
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

  entry->planned = end;
  ++entry->steps_in_flight;
  shares_.push_back({entry, samples ? 1 : 0});
  return batch.rows() < limits_.rows;
}

void Scheduler::Retire(Queue::iterator entry) {
  live_.erase(entry->id);
  Move(entry, leaving_, leaving_.end());
  ForgetIfUnused(entry);
}

void Scheduler::ForgetIfUnused(Queue::iterator entry) {
  if (entry->queue != &leaving_ || entry->steps_in_flight > 0) return;
  pool_.Release(entry->pages);
  leaving_.erase(entry);
}

void Scheduler::Move(Queue::iterator entry, Queue& to, Queue::iterator before) {
  to.splice(before, *entry->queue, entry);
  entry->queue = &to;
}

}  // namespace reprise
