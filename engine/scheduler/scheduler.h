// Decides what each step holds. A pure state machine: it knows no device, thread or clock.
//
// Sequences are served oldest first, and one starts only in a step that has rows to spare. So only
// the youngest can be partway through its prompt, and running streams always come before it.
//
// A sequence holds pages for the tokens that it has, not for those that it may yet have. When they
// run out, the youngest gives its pages up and waits to be computed again. The oldest never does,
// so every sequence ends.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/backend/step_batch.h"
#include "engine/graph/program.h"
#include "engine/scheduler/page_pool.h"
#include "engine/scheduler/sequence.h"

namespace reprise {

using SequenceId = uint64_t;

struct PlannedStep {
  StepBatch batch;
  std::vector<SequenceId> started;  // Those that waited until this step.
};

struct NewToken {
  SequenceId id;
  const SampledToken* sample;  // Among those given to Commit.
  bool is_last;                // The sequence is gone: it reached its length, or the sample failed.
};

class Scheduler {
 public:
  // The pages must hold one whole context.
  Scheduler(const StepLimits& limits, int pages);

  // `sequence` must fit the context.
  void Add(SequenceId id, Sequence sequence);

  // The sequence gets no more rows or tokens. Does nothing if it is already gone.
  void Cancel(SequenceId id);

  // The next step, valid until the next call. It may be planned while one other is in flight, and
  // is in flight itself until its Commit. If it has no rows it is no step, and then either the
  // scheduler is empty or there is a step to commit first.
  const PlannedStep& Plan();

  // Ends the oldest step in flight, given a sample for each of its outputs.
  std::vector<NewToken> Commit(std::span<const SampledToken> samples);

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  int steps_in_flight() const { return static_cast<int>(in_flight_.size()); }
  int free_pages() const { return pool_.free_pages(); }
  // Leaves out those that only a step in flight still holds.
  int live_pages() const;
  int64_t preemptions() const { return preemptions_; }

 private:
  struct Entry;
  using Queue = std::list<Entry>;

  struct Entry {
    SequenceId id;
    Sequence sequence;
    Queue* queue;  // The one that it is in.
    std::vector<int32_t> pages;
    int planned = 0;      // Positions that are in the cache, or will be once their steps end.
    int last_output = 0;  // Its index in the last step that sampled this sequence.
    int steps_in_flight = 0;

    // Whether its next token is a sample that the step in flight has yet to give.
    bool awaits_sample() const { return planned == sequence.length(); }
    // The position up to which rows can be planned now. The last token needs none.
    int horizon() const;
    int missing_pages() const;
  };

  // One sequence's share of a step. Its outputs follow those of the share before.
  struct Share {
    Queue::iterator entry;
    int outputs;
  };

  bool GrowPageTables();
  void PauseYoungest();
  bool StartNext();
  bool PlanRows(Queue::iterator entry);
  void Retire(Queue::iterator entry);
  void ForgetIfUnused(Queue::iterator entry);
  static void Move(Queue::iterator entry, Queue& to, Queue::iterator before);

  StepLimits limits_;
  PagePool pool_;
  // Both are oldest first, and all that run are older than all that wait.
  Queue running_, waiting_;
  Queue leaving_;  // Gone, but a step in flight still uses their pages.
  absl::flat_hash_map<SequenceId, Queue::iterator> live_;  // Running and waiting.
  std::deque<std::vector<Share>> in_flight_;
  PlannedStep step_;           // Kept, so that its vectors' memory is.
  std::vector<Share> shares_;  // Of step_, while it is being planned.
  int64_t preemptions_ = 0;
};

}  // namespace reprise
