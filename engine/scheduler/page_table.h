// One sequence's pages: first those that are in the prefix cache, then those that it writes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/scheduler/page_pool.h"
#include "engine/scheduler/sequence.h"

namespace reprise {

class PageTable {
 public:
  // Both outlive it.
  PageTable(PagePool& pool, const Sequence& sequence)
      : pool_(pool), sequence_(sequence), shares_(sequence.cache_salt().has_value()) {}

  std::span<const int32_t> pages() const { return pages_; }
  int shared_positions() const { return shared_ * kPageTokens; }
  // How many more pages that many positions take.
  int Missing(int positions) const;
  // The pool has what is missing.
  void Grow(int positions);
  void Clear();

  // These share each whole page before `position`: Reuse for as long as the cache has one, and
  // Publish by putting in those that it lacks, which must have been computed. A page that gives way
  // to the cache's copy goes to `replaced`, still held, because a step in flight may use it.
  void Reuse(int position, std::vector<int32_t>& replaced);
  void Publish(int position, std::vector<int32_t>& replaced);
  // Takes its pages out of the cache for good.
  void Withdraw();

  // Whether the first page that is not shared could be, and lies wholly before `position`.
  bool CanShareNext(int position) const;
  PageKey NextKey() const;

 private:
  void SetNext(int32_t page, std::vector<int32_t>& replaced);

  PagePool& pool_;
  const Sequence& sequence_;
  std::vector<int32_t> pages_;
  int shared_ = 0;
  bool shares_;
};

}  // namespace reprise
