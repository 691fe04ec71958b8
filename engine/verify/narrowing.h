// Cuts a large op down to a sample of its output columns, so that the scalar reference can check it
// in reasonable time.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/verify/rows.h"

namespace reprise::verify {

// A step for `reference` to run: everything that decides its results, besides the KV pool.
struct Problem {
  Graph graph;
  SlotWeights weights;
  StepBatch batch;
  SlotRows inputs;
  // For each slot that Narrow has cut down, the original indices of its remaining columns.
  std::map<SlotId, std::vector<int64_t>> columns;
};

// A few dozen columns, in order: the first and last, both sides of some tile boundaries for tile
// widths of 8 to 256, and some at random.
std::vector<int64_t> SampleColumns(int64_t width, Random& random);

// Cuts down a problem whose ops are the parts of one (possibly fused) op. Matmuls keep a sample of
// their columns, and an embedding keeps the rows that the step looks up. Other ops are unchanged.
absl::Status Narrow(Problem& problem, Random& random);

}  // namespace reprise::verify
