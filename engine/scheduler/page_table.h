// The KV pages that one sequence holds: first the shared ones, which are in the prefix cache, and
// then those that the sequence writes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/scheduler/page_pool.h"
#include "engine/scheduler/sequence.h"

namespace reprise {

class PageTable {
 public:
  // `pool` and `sequence` must outlive the table.
  PageTable(PagePool& pool, const Sequence& sequence)
      : pool_(pool), sequence_(sequence), uses_cache_(sequence.cache_salt().has_value()) {}

  std::span<const int32_t> pages() const { return pages_; }
  int shared_positions() const { return shared_pages_ * kPageTokens; }
  // How many more pages the table needs to cover `positions`.
  int MissingPages(int positions) const;
  // Allocates the missing pages. The pool must have that many free.
  void Grow(int positions);
  // Releases all pages.
  void Clear();

  // Both extend the shared pages over the whole pages before `position`. Reuse takes pages from the
  // prefix cache, for as long as the cache has the next one. Publish puts the table's own pages,
  // which must have been computed, in the cache.
  //
  // If the cache's copy replaces one of the table's pages, that page is appended to `replaced`. It
  // is still held, because a step in flight may use it, and the caller releases it.
  void Reuse(int position, std::vector<int32_t>& replaced);
  void Publish(int position, std::vector<int32_t>& replaced);
  // Removes the table's pages from the prefix cache, and shares none from then on.
  void Withdraw();

  // Whether the first unshared page lies wholly before `position`, has all its tokens, and may be
  // shared.
  bool CanShareNext(int position) const;
  // The cache key of the first unshared page.
  PageKey NextKey() const;

 private:
  void SetNext(int32_t page, std::vector<int32_t>& replaced);

  PagePool& pool_;
  const Sequence& sequence_;
  std::vector<int32_t> pages_;
  int shared_pages_ = 0;
  bool uses_cache_;
};

}  // namespace reprise
