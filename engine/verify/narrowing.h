// Cuts a large op down to a sample of its outputs, which the scalar reference can afford.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/verify/rows.h"

namespace reprise::verify {

// All that decides a step's results, besides the KV pool.
struct Problem {
  Graph graph;
  SlotWeights weights;
  StepBatch batch;
  SlotRows inputs;
  // For each slot that has been narrowed, which of its old columns it has kept.
  std::map<SlotId, std::vector<int64_t>> columns;
};

// A few dozen columns, in order: the first and last, both sides of the edges of tiles of 8 to 256,
// and some at random.
std::vector<int64_t> SampleColumns(int64_t width, Random& random);

// Takes a problem whose ops are the parts of one op. Its Linears keep a sample of their columns,
// and an embedding keeps the rows that the step looks up. Any other op stays as it is.
absl::Status Narrow(Problem& problem, Random& random);

}  // namespace reprise::verify
