// A queue in which a sequence with cheap jobs does not wait behind all those with costly ones, and
// no job waits for ever.
#pragma once

#include <algorithm>
#include <deque>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/request.h"

namespace reprise {

// A Job has an `id`, that of its sequence.
template <typename Job>
class FairQueue {
 public:
  using Id = decltype(Job::id);

  bool empty() const { return jobs_.empty(); }
  void Push(Job job) { jobs_.push_back(std::move(job)); }

  // Takes, by turns, the job of the sequence that has used the least time, and the oldest job. The
  // second rule keeps a flow of new sequences from starving those that have run.
  Job Pop() {
    auto next = jobs_.begin();
    if (!oldest_is_next_) {
      next = std::ranges::min_element(jobs_, {}, [this](const Job& job) { return used_[job.id]; });
    }
    oldest_is_next_ = !oldest_is_next_;
    Job job = std::move(*next);
    jobs_.erase(next);
    return job;
  }

  void Charge(Id id, Clock::duration time) { used_[id] += time; }

  // Drops the sequence's jobs, and forgets the time that it has used.
  void Remove(Id id) {
    std::erase_if(jobs_, [id](const Job& job) { return job.id == id; });
    used_.erase(id);
  }

 private:
  std::deque<Job> jobs_;
  absl::flat_hash_map<Id, Clock::duration> used_;
  bool oldest_is_next_ = false;
};

}  // namespace reprise
