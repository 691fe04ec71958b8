// Every op in plain scalar FP32. These definitions are what other back ends are compared with.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/graph/expert_shape.h"
#include "engine/graph/program.h"
#include "engine/graph/step_batch.h"

namespace reprise::reference {

// A row's position in its sequence, and that sequence's page table and adapter.
struct RowPlace {
  int32_t position;
  std::span<const int32_t> pages;
  int32_t adapter;

  // The index in a KV pool, counted in tokens, of the sequence's position `at`.
  int64_t CacheIndex(int32_t at) const {
    return int64_t{pages[at / kPageTokens]} * kPageTokens + at % kPageTokens;
  }
  // The first position that the row attends to.
  int32_t FirstSeen(const op::Attention& attention) const {
    return std::max(attention.first_position,
                    attention.window == 0 ? 0 : position + 1 - attention.window);
  }
};

// A RowPlace for each row, in the pool of a layer with this window. The results point into `batch`.
std::vector<RowPlace> PlacesOf(const StepBatch& batch, int window = 0);

// The choices in the live rows of `routes`, for each expert that has any.
std::map<int64_t, std::vector<int64_t>> ChoicesByExpert(const ExpertShape& shape,
                                                        std::span<const float> routes);

// Permute, for one row. `routes` is that row's, or empty.
void PermuteRow(const PermuteShape& shape, std::span<const float> order,
                std::span<const float> routes, std::span<const float> x, std::span<float> out);

// Runs every replay of an unfused program. `previous` is the previous step's samples. Only the
// integer quantisation and the FP8 cache in `rounding` are applied; all else stays FP32.
std::vector<SampledToken> RunStep(const Program& program, const Rounding& rounding,
                                  const StepBatch& batch, std::span<const SampledToken> previous);

}  // namespace reprise::reference
