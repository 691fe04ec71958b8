#include "engine/scheduler/page_table.h"

#include <algorithm>
#include <utility>

#include "kernels/arithmetic.h"

namespace reprise {

int PageTable::MissingPages(int positions) const {
  return static_cast<int>(CeilDiv(positions, kPageTokens) - std::ssize(pages_));
}

void PageTable::Grow(int positions) {
  while (MissingPages(positions) > 0) pages_.push_back(pool_.Allocate());
}

void PageTable::Clear() {
  pool_.Release(pages_);
  pages_.clear();
  shared_pages_ = 0;
}

void PageTable::Reuse(int position, std::vector<int32_t>& replaced) {
  while (CanShareNext(position)) {
    const std::optional<int32_t> page = pool_.Share(NextKey());
    if (!page) return;
    SetNext(*page, replaced);
  }
}

// Of two equal pages only the cache's is kept, so a sequence always holds the very pages whose
// serial numbers its keys contain.
void PageTable::Publish(int position, std::vector<int32_t>& replaced) {
  while (CanShareNext(position)) SetNext(pool_.Publish(pages_[shared_pages_], NextKey()), replaced);
}

void PageTable::Withdraw() {
  for (const int32_t page : pages_) pool_.Withdraw(page);
  uses_cache_ = false;
}

bool PageTable::CanShareNext(int position) const {
  return uses_cache_ && shared_positions() + kPageTokens <= std::min(position, sequence_.length());
}

PageKey PageTable::NextKey() const {
  PageKey key = shared_pages_ == 0 ? PageKey{.salt = *sequence_.cache_salt()}
                                   : PageKey{.previous = pool_.serial(pages_[shared_pages_ - 1])};
  std::copy_n(sequence_.tokens().begin() + shared_positions(), kPageTokens, key.tokens.begin());
  return key;
}

void PageTable::SetNext(int32_t page, std::vector<int32_t>& replaced) {
  if (shared_pages_ == std::ssize(pages_)) {
    pages_.push_back(page);
  } else if (pages_[shared_pages_] != page) {
    replaced.push_back(std::exchange(pages_[shared_pages_], page));
  }
  ++shared_pages_;
}

}  // namespace reprise
