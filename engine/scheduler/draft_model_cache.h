// A draft model's own KV pages and states, with their prefix cache.
//
// The draft model runs only when it drafts, so under load it costs nothing. It then lacks a
// stream's latest tokens, or its whole prompt, and catches up on them first, as far as one step has
// rows. Only a stream's real tokens count as computed, so a rejected draft needs no undoing.
#pragma once

#include <span>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "engine/scheduler/draft_steps.h"

namespace reprise {

class DraftModelCache {
 public:
  // `limits`, `pages` and `sliding` are the draft model's.
  DraftModelCache(const StepLimits& limits, int pages, const SlidingPools& sliding);

  // Releases what is held for any stream that is not among these.
  void KeepOnly(std::span<const DraftableStream> streams);
  // Plans the first step. Some streams may get no rows, or no guess yet.
  DraftSteps Plan(std::span<const DraftableStream> streams);
  // Call it once all the steps of the last plan have ended.
  void Commit();

 private:
  struct Entry {
    Entry(PagePools& pools, const Sequence& stream, int context);

    Sequence sequence;  // A copy of the stream's tokens, which may end before this entry does.
    PageTable table;
    int computed = 0;
    int planned = 0;
  };

  Entry& UpToDateEntry(const DraftableStream& stream);
  // Returns false if the stream cannot be drafted for now.
  bool AddRows(DraftableStream stream, DraftSteps& steps);

  StepLimits limits_;
  PagePools pools_;
  absl::node_hash_map<SequenceId, Entry> entries_;
};

}  // namespace reprise
