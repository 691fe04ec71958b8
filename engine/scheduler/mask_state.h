// What the scheduler knows of one sequence's constraint. It does no grammar work: it hands out a
// MaskJob, is given the result, and checks each sampled token by a bit of that token's mask.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/constraint/mask_job.h"

namespace reprise {

class MaskState {
 public:
  // Where the mask for the sequence's next token is.
  enum class Stage { kNeeded, kBeingMade, kReady };

  explicit MaskState(Constraint constraint)
      : words_(constraint.mask_words), masks_{.constraint = std::move(constraint)} {}

  Stage stage() const { return stage_; }
  int mask_words() const { return words_; }

  // From kNeeded to kBeingMade, and from there to kReady.
  MaskJob StartJob(std::vector<int32_t> draft);
  void FinishJob(Masks masks);

  // The methods below are for kReady.

  // An error if the next token has no mask, which ends the sequence.
  const absl::Status& status() const { return masks_.status; }
  // How many of the first tokens of `draft` are followed by a mask.
  int CountCovered(std::span<const int32_t> draft) const;
  // The mask for the next token and then those after the covered tokens, `count` in all.
  std::span<const uint32_t> Words(int count) const;
  // Whether the answer could be a tool call so far, and cannot with `token` next.
  bool RulesOutCalls(int32_t token) const;
  // Moves past `token`, or returns false and changes nothing if the mask forbids it. The stage is
  // then kNeeded, unless the job's draft guessed the token.
  [[nodiscard]] bool Accept(int32_t token);

 private:
  int words_;
  Stage stage_ = Stage::kNeeded;
  Masks masks_;  // From the last job. While a job runs, that job has the constraint.
  // The tokens since the last job. In kReady they are the first of masks_.draft.
  std::vector<int32_t> tokens_;
};

}  // namespace reprise
