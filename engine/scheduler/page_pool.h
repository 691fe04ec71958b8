// The KV cache's pages, and the prefix cache over them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "engine/graph/bindings.h"

namespace reprise {

// All that decides what a full page holds. Keys are compared whole, so a hash decides nothing.
struct PageKey {
  uint64_t previous = 0;  // The serial number of the page before it, or 0 for a first page.
  std::string salt;       // Of a first page only.
  std::array<int32_t, kPageTokens> tokens{};

  bool operator==(const PageKey&) const = default;
  static size_t Hash(const PageKey& key);
};

// Counts each page's holders. A page with none is free, and if it was published it can still be
// shared until it is taken for something else, least recently used first.
//
// Blank pages are taken before those, and the one freed last first. So with nothing published,
// pages beyond the most ever in use are never touched, and on the CPU take no resident memory.
class PagePool {
 public:
  using Hash = size_t (*)(const PageKey&);

  explicit PagePool(int pages, Hash hash = PageKey::Hash) : size_(pages), index_(0, hash) {}

  int free_pages() const { return size_ - held_pages_; }
  int held_pages() const { return held_pages_; }
  // How many pages releasing all of `pages` would free. One may be there several times.
  int FreedBy(std::vector<int32_t> pages) const;

  // A free page, to write.
  int32_t Take();
  // The page that was published under `key`, to read.
  std::optional<int32_t> Share(const PageKey& key);
  // The last goes first, so that a prefix outlasts what follows it.
  void Release(std::span<const int32_t> pages);

  // `page` is held, and is never written again. Returns it, or shares the page that has `key`
  // already.
  int32_t Publish(int32_t page, PageKey key);
  // Nobody else will get to share this held page.
  void Withdraw(int32_t page);
  // Of a held page that was published. None comes twice, so a key cannot outlive its meaning.
  uint64_t serial(int32_t page) const { return pages_[page].serial; }

 private:
  struct Page {
    int holders = 0;
    uint64_t serial = 0;
    const PageKey* key = nullptr;        // In index_, while it is published.
    std::list<int32_t>::iterator place;  // In cached_, while it is there.
  };

  int32_t Hold(int32_t page);

  int size_;
  int held_pages_ = 0;
  uint64_t last_serial_ = 0;
  std::vector<Page> pages_;  // Those that have ever been taken.
  absl::node_hash_map<PageKey, int32_t, Hash> index_;
  std::vector<int32_t> blank_;  // Free and not published.
  std::list<int32_t> cached_;   // Free and published, least recently used first.
};

}  // namespace reprise
