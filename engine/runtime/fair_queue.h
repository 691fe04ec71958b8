// A queue in which a sequence that seldom needs a turn does not wait behind those that always do.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace reprise {

// A Job has an `id`, that of its sequence.
template <typename Job>
class FairQueue {
 public:
  using Id = decltype(Job::id);

  bool empty() const { return jobs_.empty(); }
  void Push(Job job) { jobs_.push_back(std::move(job)); }

  // Takes the job of the sequence whose last turn is the longest ago, or that has had none. Among
  // those, it takes the oldest job.
  Job Pop() {
    const auto next =
        std::ranges::min_element(jobs_, {}, [this](const Job& job) { return last_turns_[job.id]; });
    Job job = std::move(*next);
    jobs_.erase(next);
    last_turns_[job.id] = ++turns_;
    return job;
  }

  // Drops the sequence's jobs, and forgets it.
  void Remove(Id id) {
    std::erase_if(jobs_, [id](const Job& job) { return job.id == id; });
    last_turns_.erase(id);
  }

 private:
  std::deque<Job> jobs_;
  absl::flat_hash_map<Id, int64_t> last_turns_;
  int64_t turns_ = 0;
};

}  // namespace reprise
