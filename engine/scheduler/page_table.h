// The KV pages that one sequence holds: first the shared ones, which are in the prefix cache, and
// then those that the sequence writes. If sliding layers have pools of their own, a WindowTable
// holds the pages in those. If layers are recurrent, a StateTable holds the states.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/graph/step_batch.h"
#include "engine/scheduler/page_pool.h"
#include "engine/scheduler/sequence.h"
#include "engine/scheduler/state_table.h"
#include "engine/scheduler/window_table.h"

namespace reprise {

// The pools of the sliding layers. Both fields are 0 if those layers have none of their own.
struct SlidingPools {
  int window = 0;
  int pages = 0;
};

struct PagePools {
  PagePool full;
  PagePool sliding;
  int window;       // 0 if all layers use the page numbers of `full`.
  PagePool states;  // Empty if no layer is recurrent.

  bool has_deferred_releases() const { return full.has_deferred() || sliding.has_deferred(); }
  void ReleaseDeferred() {
    full.ReleaseDeferred();
    sliding.ReleaseDeferred();
  }
};

class PageTable {
 public:
  // `pools` and `sequence` must outlive the table.
  PageTable(PagePools& pools, const Sequence& sequence);

  std::span<const int32_t> pages() const { return pages_; }
  // Null if sliding layers have no pools of their own.
  const WindowTable* window() const { return window_ ? &*window_ : nullptr; }
  // Null if no layer is recurrent.
  StateTable* states() { return states_ ? &*states_ : nullptr; }
  const StateTable* states() const { return states_ ? &*states_ : nullptr; }
  int shared_positions() const { return shared_pages_ * kPageTokens; }

  // How far the table could grow and leave `spare` pages free in each pool.
  int ReachablePositions(int spare) const;
  // Whether the table could grow to `positions`, or its window pages to `window_positions`, and
  // leave `spare` pages free in that pool.
  bool CanGrowFull(int positions, int spare) const;
  bool CanGrowWindow(int window_positions, int spare) const;
  // Allocates the missing pages. The pools must have that many free.
  void Grow(int positions, int window_positions);
  // Appends the page tables for `positions` to the batch's.
  void AppendTo(StepBatch& batch, int positions) const;
  // Releases all pages and states.
  void Clear();

  // Both extend the shared pages over whole pages before `position`. If the cache's copy replaces
  // one of the table's pages, that page is released later, because a step in flight may use it.
  //
  // Reuse takes pages from the prefix cache, for as long as the cache has the next one. With window
  // pages, it stops at the last position whose window is cached too, and takes nothing unless that
  // is at least `planned`. With states, it stops at the last position that has a snapshot.
  void Reuse(int position, int planned);
  // Advance puts the table's own pages, which must have been computed, in the cache. It also
  // releases the window pages that only rows before `position` see, and commits the states' oldest
  // span.
  void Advance(int position);
  // Removes the table's pages from the prefix cache, and shares none from then on.
  void Withdraw();

  // Whether the first unshared page lies wholly before `position`, has all its tokens, and may be
  // shared.
  bool CanShareNext(int position) const { return CanShare(shared_pages_, position); }
  // The cache key of the first unshared page.
  PageKey NextKey() const;

 private:
  int MissingPages(int positions) const;
  bool CanShare(int index, int position) const;
  PageKey KeyAt(int index, int32_t previous_page) const;
  std::vector<int32_t> FindCached(int position) const;
  void SetNext(int32_t page);

  PagePools& pools_;
  const Sequence& sequence_;
  std::vector<int32_t> pages_;
  std::optional<WindowTable> window_;
  std::optional<StateTable> states_;
  int shared_pages_ = 0;
  bool uses_cache_;
};

}  // namespace reprise
