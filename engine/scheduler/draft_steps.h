// The steps in which a draft model or the drafting layer guesses tokens for some streams, one token
// each in every step. A step takes its tokens from the samples of the step before, so it can be
// submitted before the host has seen those.
//
// A drafter samples with its stream's settings, seed and positions. It then gets the noise that the
// model will get, and so draws the same token wherever their distributions are close.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/graph/program.h"
#include "engine/graph/step_batch.h"
#include "engine/scheduler/page_table.h"
#include "engine/scheduler/sequence.h"

namespace reprise {

struct DraftableStream {
  SequenceId id;
  Sequence* sequence;  // Valid until the scheduler is next changed.
  int room;            // The most tokens that its draft may have.
};

class DraftSteps {
 public:
  // `limits` are the drafter's. Its last states, one for each sequence, are left to these steps.
  explicit DraftSteps(const StepLimits& limits) : limits_(limits) {}

  // Whether the first step has room for the stream's sampling.
  bool HasRoomFor(const DraftableStream& stream) const;
  // The state in which the next stream to be added may keep its draft.
  int32_t next_spare_state() const {
    return limits_.states - 1 - static_cast<int32_t>(streams_.size());
  }
  // Adds the stream's tokens from `begin` to `end` to the first step. If they include its last
  // token, it gets up to stream.room guesses, for whose rows `table` must have pages.
  void Add(const DraftableStream& stream, int begin, int end, const PageTable& table,
           std::optional<StateUse> use);

  const StepBatch& batch() const { return batch_; }
  // For each of the batch's outputs.
  std::span<const DraftableStream> streams() const { return streams_; }
  // Moves on to the next step. Returns false if no stream has room for another guess.
  bool Advance();

 private:
  StepLimits limits_;
  StepBatch batch_;
  std::vector<DraftableStream> streams_;
  std::vector<int32_t> spare_states_;  // For each of streams_, as is the next.
  std::vector<int> spans_;             // An index into the batch's.
  int guesses_ = 1;                    // That each of streams_ has after this step.
};

}  // namespace reprise
