// A cache of bounded size that forgets what was used longest ago.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace reprise::constraint {

// Any number of threads may use one at once. A value outlives its entry while anyone holds it.
template <typename Key, typename Value>
class LruCache {
 public:
  explicit LruCache(int64_t max_bytes) : free_bytes_(max_bytes) {}

  // Null if it is not there.
  std::shared_ptr<const Value> Find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  // Keeps the earlier value, if another thread was quicker.
  void Insert(const Key& key, std::shared_ptr<const Value> value, int64_t bytes) {
    constexpr int64_t kOverhead = 256;
    const std::lock_guard lock(mutex_);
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

  std::mutex mutex_;  // Guards the rest.
  int64_t free_bytes_;
  std::list<Entry> entries_;  // The latest first.
  absl::flat_hash_map<Key, typename std::list<Entry>::iterator> by_key_;
};

}  // namespace reprise::constraint
