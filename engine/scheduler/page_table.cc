#include "engine/scheduler/page_table.h"

#include <algorithm>
#include <utility>

#include "kernels/arithmetic.h"

namespace reprise {

int PageTable::Missing(int positions) const {
  return static_cast<int>(CeilDiv(positions, kPageTokens) - std::ssize(pages_));
}

void PageTable::Grow(int positions) {
  while (Missing(positions) > 0) pages_.push_back(pool_.Take());
}

void PageTable::Clear() {
  pool_.Release(pages_);
  pages_.clear();
  shared_ = 0;
}

void PageTable::Reuse(int position, std::vector<int32_t>& replaced) {
  while (CanShareNext(position)) {
    const std::optional<int32_t> page = pool_.Share(NextKey());
    if (!page) return;
    SetNext(*page, replaced);
  }
}

// Of two equal pages only one is kept, so a sequence always holds the pages that its keys name.
void PageTable::Publish(int position, std::vector<int32_t>& replaced) {
  while (CanShareNext(position)) SetNext(pool_.Publish(pages_[shared_], NextKey()), replaced);
}

void PageTable::Withdraw() {
  for (const int32_t page : pages_) pool_.Withdraw(page);
  shares_ = false;
}

bool PageTable::CanShareNext(int position) const {
  return shares_ && shared_positions() + kPageTokens <= std::min(position, sequence_.length());
}

PageKey PageTable::NextKey() const {
  PageKey key = shared_ == 0 ? PageKey{.salt = *sequence_.cache_salt()}
                             : PageKey{.previous = pool_.serial(pages_[shared_ - 1])};
  std::copy_n(sequence_.tokens().begin() + shared_positions(), kPageTokens, key.tokens.begin());
  return key;
}

void PageTable::SetNext(int32_t page, std::vector<int32_t>& replaced) {
  if (shared_ == std::ssize(pages_)) {
    pages_.push_back(page);
  } else if (pages_[shared_] != page) {
    replaced.push_back(std::exchange(pages_[shared_], page));
  }
  ++shared_;
}

}  // namespace reprise
