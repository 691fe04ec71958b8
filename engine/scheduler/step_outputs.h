// Adds the outputs (the rows to be sampled or scored) for the last span of a StepBatch, each with
// the settings, penalties, biases and mask that the sampler needs.
#pragma once

#include <cstdint>
#include <span>

#include "engine/graph/step_batch.h"
#include "engine/scheduler/sequence.h"

namespace reprise {

// Adds an output for each row that precedes a prompt token which is still to be scored. Returns how
// many it added.
int AddScores(const Sequence& sequence, StepBatch& batch);

// The span must end with the sequence's last token and then `draft`. Each of those rows gets an
// output that samples as if the draft's tokens up to that row had been appended. The caller sets
// the outputs' masks.
void AddSamples(const Sequence& sequence, std::span<const int32_t> draft, StepBatch& batch);

// Appends the mask for the constraint's next token to batch.masks, unless computing it fails.
// Either way, adds the work that it took to `work`.
absl::Status AddMask(const Constraint& constraint, StepBatch& batch, int64_t& work);

}  // namespace reprise
