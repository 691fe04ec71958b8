#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/graph/program.h"
#include "engine/graph/step_batch.h"

namespace reprise::reference {

// Where a row of a step belongs.
struct RowPlace {
  int32_t position;
  std::span<const int32_t> pages;  // Of its sequence.

  // Where that sequence's position `at` lies in a pool, counted in tokens.
  int64_t CacheIndex(int32_t at) const {
    return int64_t{pages[at / kPageTokens]} * kPageTokens + at % kPageTokens;
  }
  // The first position that the row attends to.
  int32_t FirstSeen(const op::Attention& attention) const {
    return attention.window == 0 ? 0 : std::max(0, position + 1 - attention.window);
  }
};

// One for each row. They point into `batch`.
std::vector<RowPlace> PlacesOf(const StepBatch& batch);

// Runs every replay of an unfused program. `previous` is what the step before this one returned.
// Of `rounding`, it follows the integer runs alone.
std::vector<SampledToken> RunStep(const Program& program, const Rounding& rounding,
                                  const StepBatch& batch, std::span<const SampledToken> previous);

}  // namespace reprise::reference
