// Mask workers for testing the scheduler. They run on the test's thread, in the turn that it
// chooses, and can pretend that a matcher exceeds its limits.
#pragma once

#include <algorithm>
#include <map>
#include <utility>

#include "engine/scheduler/scheduler.h"

namespace reprise {

class FakeMaskWorkers {
 public:
  struct Fate {
    int due = 0;  // The turn in which the job ends.
    // How many of the job's masks come before the first that fails. Negative if none does.
    int good_masks = -1;
  };

  // Returns false if the sequence has a job already.
  bool Add(const SequenceMaskJob& job, const Fate& fate) {
    return jobs_.try_emplace(job.id, job.job, fate).second;
  }
  bool Has(SequenceId id) const { return jobs_.contains(id); }

  // Ends the jobs that are due, also those of sequences that have ended.
  void Deliver(int turn, Scheduler& scheduler) {
    for (auto next = jobs_.begin(); next != jobs_.end();) {
      auto& [job, fate] = next->second;
      if (fate.due > turn) {
        ++next;
        continue;
      }
      if (fate.good_masks > 0)
        job.draft.resize(std::min<size_t>(job.draft.size(), fate.good_masks - 1));
      scheduler.AddMasks(next->first,
                         fate.good_masks == 0
                             ? Masks{job.constraint, absl::InvalidArgumentError("too much")}
                             : MakeMasks(job));
      next = jobs_.erase(next);
    }
  }

 private:
  std::map<SequenceId, std::pair<MaskJob, Fate>> jobs_;
};

}  // namespace reprise
