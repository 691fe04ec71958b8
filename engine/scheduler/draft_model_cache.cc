#include "engine/scheduler/draft_model_cache.h"

#include <algorithm>

#include "engine/base/check.h"

namespace reprise {
namespace {

// About how many tokens of a prompt the draft model computes in the time that its drafts save on
// one token of the answer.
constexpr int64_t kTokensCaughtUpPerGain = 16;

}  // namespace

DraftModelCache::Entry::Entry(PagePools& pools, const Sequence& stream, int context)
    : sequence({stream.tokens().begin(), stream.tokens().begin() + stream.prompt_length()}, context,
               {}, stream.cache_salt(), {.continues_turn = stream.continues_turn()}),
      table(pools, sequence) {}

DraftModelCache::DraftModelCache(const StepLimits& limits, int pages, const SlidingPools& sliding)
    : limits_(limits),
      pools_{PagePool(pages), PagePool(sliding.pages), sliding.window,
             PagePool(std::max(limits.states - limits.sequences, 0))} {}

void DraftModelCache::KeepOnly(std::span<const DraftableStream> streams) {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    if (std::ranges::count(streams, entry->first, &DraftableStream::id) > 0) {
      ++entry;
    } else {
      entry->second.table.Clear();
      entries_.erase(entry++);
    }
  }
}

// Streams that have kept up come first, so that one with a long prompt does not take their rows.
DraftSteps DraftModelCache::Plan(std::span<const DraftableStream> streams) {
  std::vector<DraftableStream> by_lag(streams.begin(), streams.end());
  std::ranges::sort(by_lag, {}, [this](const DraftableStream& stream) {
    const auto found = entries_.find(stream.id);
    return stream.sequence->length() - (found != entries_.end() ? found->second.computed : 0);
  });
  DraftSteps steps(limits_);
  for (const DraftableStream& stream : by_lag) {
    if (steps.batch().rows() == limits_.rows) break;
    if (!AddRows(stream, steps)) stream.sequence->model_draft().Rest();
  }
  return steps;
}

void DraftModelCache::Commit() {
  for (auto& [id, entry] : entries_) {
    if (entry.planned > entry.computed) entry.table.Advance(entry.computed = entry.planned);
  }
  pools_.ReleaseDeferred();
}

DraftModelCache::Entry& DraftModelCache::UpToDateEntry(const DraftableStream& stream) {
  const auto [place, is_new] =
      entries_.try_emplace(stream.id, pools_, *stream.sequence, limits_.context);
  Entry& entry = place->second;
  for (const int32_t token :
       std::span(stream.sequence->tokens()).subspan(entry.sequence.length())) {
    REPRISE_CHECK(entry.sequence.Append(token));
  }
  if (is_new) {
    entry.table.Reuse(entry.sequence.length() - 1, 0);
    entry.planned = entry.computed = entry.table.shared_positions();
  }
  return entry;
}

bool DraftModelCache::AddRows(DraftableStream stream, DraftSteps& steps) {
  const int length = stream.sequence->length();
  if (length >= limits_.context || !steps.HasRoomFor(stream)) return false;
  Entry& entry = UpToDateEntry(stream);
  const int begin = entry.computed;
  if (begin == length) return true;  // The stream has had no token since its last draft.
  const int reach = entry.table.ReachablePositions(0);
  StateTable* const states = entry.table.states();
  if (reach <= begin || (states != nullptr && !states->CanRun(/*may_evict_source=*/true)) ||
      length - begin > kTokensCaughtUpPerGain * (stream.sequence->max_length() - length)) {
    return false;
  }

  int end = std::min({length, reach, begin + limits_.rows - steps.batch().rows()});
  std::optional<StateUse> use;
  if (states != nullptr) {
    end = states->SpanEnd(end);
    states->PlanSnapshot(use.emplace(states->PlanSpan(begin, end, /*logged=*/0)));
  }
  stream.room = end == length ? std::min(stream.room, reach - length + 1) : 1;
  entry.table.Grow(end + stream.room - 1, end + stream.room - 1);
  steps.Add(stream, begin, end, entry.table, use);
  entry.planned = end;
  return true;
}

}  // namespace reprise
