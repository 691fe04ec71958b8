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
// output that samples as if the draft's tokens up to that row had been appended.
void AddSamples(const Sequence& sequence, std::span<const int32_t> draft, StepBatch& batch);

// Gives each of the last `outputs` outputs a mask of `words` words, which allows every token until
// it is overwritten. Returns where the first starts in batch.masks. The others follow it.
int32_t AddBlankMasks(int outputs, int words, StepBatch& batch);

}  // namespace reprise
