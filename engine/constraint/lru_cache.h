// A cache, bounded in bytes, that evicts the least recently used entries.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/base/mutex.h"

namespace reprise::constraint {

// Thread-safe. An evicted value stays alive while anyone has a pointer to it.
template <typename Key, typename Value>
class LruCache {
 public:
  explicit LruCache(int64_t max_bytes) : free_bytes_(max_bytes) {}

  // Null if `key` is not cached.
  std::shared_ptr<const Value> Find(const Key& key) {
    const MutexLock lock(mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  // Does nothing if `key` is cached already, as when another thread inserted it first.
  void Insert(const Key& key, std::shared_ptr<const Value> value, int64_t bytes) {
    constexpr int64_t kOverhead = 256;
    const MutexLock lock(mutex_);
    if (by_key_.contains(key)) return;
    entries_.push_front({key, std::move(value), bytes + kOverhead});
    by_key_[key] = entries_.begin();
    for (free_bytes_ -= entries_.front().bytes; free_bytes_ < 0; entries_.pop_back()) {
      free_bytes_ += entries_.back().bytes;
      by_key_.erase(entries_.back().key);
    }
  }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<const Value> value;
    int64_t bytes = 0;
  };

  Mutex mutex_;
  int64_t free_bytes_ ABSL_GUARDED_BY(mutex_);
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // The most recently used first.
  absl::flat_hash_map<Key, typename std::list<Entry>::iterator> by_key_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise::constraint
