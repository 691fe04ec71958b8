// The KV cache's free pages.
#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace reprise {

// The page that was freed last is taken first. So pages beyond the most ever in use are never
// touched, and on the CPU they take no resident memory.
class PagePool {
 public:
  explicit PagePool(int pages) : free_(pages) { std::iota(free_.rbegin(), free_.rend(), 0); }

  int free_pages() const { return static_cast<int>(free_.size()); }

  // Appends `count` pages to `table`, or none if there are not that many.
  bool Take(int count, std::vector<int32_t>& table) {
    if (count > free_pages()) return false;
    table.insert(table.end(), free_.rbegin(), free_.rbegin() + count);
    free_.resize(free_.size() - count);
    return true;
  }

  // Empties `table`.
  void Release(std::vector<int32_t>& table) {
    free_.insert(free_.end(), table.rbegin(), table.rend());
    table.clear();
  }

 private:
  std::vector<int32_t> free_;
};

}  // namespace reprise
