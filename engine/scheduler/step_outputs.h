// Gives the last span of a step its outputs, each with all that the sampler needs for it.
#pragma once

#include <cstdint>
#include <span>

#include "engine/graph/step_batch.h"
#include "engine/scheduler/sequence.h"

namespace reprise {

// One for each row that comes before a token of the prompt that has yet to be scored. Returns how
// many there are.
int AddScores(const Sequence& sequence, StepBatch& batch);

// The span ends with the sequence's last token and then `draft`. Each of those rows gets an output
// that, once it has its mask, samples as if the draft's tokens up to it had been appended.
void AddSamples(const Sequence& sequence, std::span<const int32_t> draft, StepBatch& batch);

// Adds the mask for a constraint's next token to those of the batch, unless it fails. Either way it
// adds to `work`.
absl::Status AddMask(const Constraint& constraint, StepBatch& batch, int64_t& work);

}  // namespace reprise
