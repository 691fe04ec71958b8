// Allocates the KV cache's pages, and keeps the prefix cache: an index of full pages by content.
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

// Everything that determines a full page's contents. Keys are compared whole, so a hash collision
// is harmless.
struct PageKey {
  uint64_t previous = 0;  // The serial number of the page before it, or 0 for a first page.
  std::string salt;       // Of a first page only.
  std::array<int32_t, kPageTokens> tokens{};

  bool operator==(const PageKey&) const = default;
  static size_t Hash(const PageKey& key);
};

// Pages are reference-counted, and a page that nobody holds is free. A free page that was published
// (put in the prefix cache) can still be shared, until it is evicted, least recently used first.
//
// Allocate prefers blank (unpublished) pages to evicting, and of those the one that was freed last.
// So if nothing is published, pages beyond the peak use are never touched, and on the CPU take no
// resident memory.
class PagePool {
 public:
  using Hash = size_t (*)(const PageKey&);

  explicit PagePool(int pages, Hash hash = PageKey::Hash) : size_(pages), index_(0, hash) {}

  int free_pages() const { return size_ - held_pages_; }
  int held_pages() const { return held_pages_; }
  // How many pages would become free if all of `pages` were released. A page may be listed several
  // times.
  int FreedBy(std::vector<int32_t> pages) const;

  // Holds a free page, for writing. There must be one.
  int32_t Allocate();
  // Holds the page that was published under `key`, for reading, if there is one.
  std::optional<int32_t> Share(const PageKey& key);
  // Releases in reverse order, so that a prefix stays cached for longer than what follows it.
  void Release(std::span<const int32_t> pages);

  // Puts a held page in the prefix cache and returns it. It must never be written again. If another
  // page has `key` already, holds and returns that page instead.
  int32_t Publish(int32_t page, PageKey key);
  // Removes a held page from the prefix cache. Its current holders keep it.
  void Withdraw(int32_t page);
  // The serial number of a held page that was published. Numbers are never reused, so a key cannot
  // come to refer to a page's later contents.
  uint64_t serial(int32_t page) const { return pages_[page].serial; }

 private:
  struct Page {
    int holders = 0;
    uint64_t serial = 0;
    const PageKey* key = nullptr;               // In index_, while it is published.
    std::list<int32_t>::iterator lru_position;  // In cached_, while it is there.
  };

  int32_t Hold(int32_t page);

  int size_;
  int held_pages_ = 0;
  uint64_t last_serial_ = 0;
  std::vector<Page> pages_;  // The pages that have ever been allocated.
  absl::node_hash_map<PageKey, int32_t, Hash> index_;
  std::vector<int32_t> blank_;  // Free and not published.
  std::list<int32_t> cached_;   // Free and published, least recently used first.
};

}  // namespace reprise
