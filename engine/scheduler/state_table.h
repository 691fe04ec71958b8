// What one sequence holds in the pools of the recurrent layers: a state of its own, which its steps
// update in place, and the snapshots that its steps in flight read or write.
//
// A snapshot is the state at the end of a page. It is cached under that page's serial number, so it
// is found only through the page, and shares its salt and its withdrawal. A state is as large as
// thousands of tokens' pages, so the table takes snapshots only where a later prompt is likely to
// part from the sequence:
//  - near the end of its prompt, for the same prompt again, or for a next turn that leaves out this
//    turn's thinking;
//  - at its last whole page, for a next turn that keeps the answer. Any token may be the last, so
//    each page of an answer gets a snapshot, which replaces the one before;
//  - at a fork, where it parts from the cached pages or from another running prompt, such as the
//    end of a shared system prompt;
//  - at 512, 768, 1024, 1536, 2048 and so on, for forks that no prompt has revealed yet. These
//    snapshots save at least two thirds of any prefix that reaches the first of them.
// The pool favours the first three kinds, and any snapshot that has had a hit.
//
// A turn with tool calls has many prompts, and the next turn may leave out the thinking of them
// all. So the snapshot near the end of a turn's first prompt is marked, and its later prompts renew
// it.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "engine/scheduler/page_pool.h"
#include "engine/scheduler/sequence.h"
#include "kernels/delta_net.h"

namespace reprise {

inline int PageStart(int position) { return position / kPageTokens * kPageTokens; }

class StateTable {
 public:
  // A fork that saves fewer positions is not worth a snapshot, which may cost a prompt a step.
  static constexpr int kMinForkGain = 2 * kPageTokens;

  // `pages` is the pool of the pages that the methods name. All three must outlive the table.
  StateTable(PagePool& states, const PagePool& pages, const Sequence& sequence);

  // The sequence gets its own state with its first span.
  bool has_state() const { return own_ != StateUse::kNone; }
  // Whether a span can be planned now. With `may_evict_source`, the snapshot that the sequence
  // resumes from may leave the cache to become its own state.
  bool CanRun(bool may_evict_source) const;

  // Before the first span only. `cached` are the cached pages that follow the position that the
  // table is at. Moves to the last of them that has a snapshot, and returns how many that passes.
  int Reuse(std::span<const int32_t> cached);

  // Where the sequence would take the snapshot for a fork at `position`, a page boundary.
  int SnapshotForFork(int position) const;
  // The furthest snapshot up to `position` that a step in flight writes, or 0.
  int SnapshotInFlight(int position) const;
  // Asks for the snapshot for a fork. It is taken if a state is free when a span gets there.
  void AddFork(int position) { forks_.insert(SnapshotForFork(position)); }

  // A span writes one snapshot at most. Returns where a prompt's next span must end, up to `end`.
  int SpanEnd(int end) const;
  // Plans a span from `begin` to `end`, whose last `logged` rows may be taken back.
  StateUse PlanSpan(int begin, int end, int logged);
  // How a row at `position` would find the sequence's state, with no span in flight.
  StateUse ReadAt(int position) const { return {.source = own_, .replayed = position - applied_}; }
  // Adds a snapshot to the span that was planned last, if one is due and a state is free.
  void PlanSnapshot(StateUse& use);
  // Ends the oldest span in flight. Its snapshot is cached if `shared` pages reach that far.
  void CommitSpan(std::span<const int32_t> shared);
  // Releases all states, and forgets the forks and the spans in flight.
  void Clear();

 private:
  struct SpanInFlight {
    int start;                         // The position of the first row of its run.
    int32_t source = StateUse::kNone;  // Only if that is a snapshot.
    int32_t snapshot = StateUse::kNone;
    int snapshot_position = 0;
  };

  std::optional<int32_t> FindSnapshot(int32_t page) const;
  void RenewTurnStart(std::span<const int32_t> pages);
  int NextSnapshot(int position) const;
  static int NextFixedPosition(int position);
  bool IsInOpening(int position) const;
  void Publish(const SpanInFlight& span, int32_t page);
  std::optional<int32_t> HoldLatest();
  void Release(int32_t state);

  PagePool& states_;
  const PagePool& pages_;
  const Sequence& sequence_;
  int prompt_end_;       // The position of the prompt's last snapshot.
  std::set<int> forks_;  // Positions, with prompt_end_.
  int32_t own_ = StateUse::kNone;
  int32_t source_ = StateUse::kNone;  // The snapshot that the first span will start from.
  // The position of the state that the next span starts from, without the rows in its log.
  int applied_ = 0;
  std::vector<SpanInFlight> in_flight_;  // Oldest first.
  // The serial number that the snapshot of the answer's last whole page is cached under.
  std::optional<uint64_t> latest_;
};

}  // namespace reprise
