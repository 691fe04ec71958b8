// The sizes for which CUDA graphs and command buffers are built. A step runs in the smallest that
// holds it.
#pragma once

#include <compare>
#include <vector>

#include "engine/graph/program.h"

namespace reprise {

struct Bucket {
  int rows = 0;
  int outputs = 0;

  auto operator<=>(const Bucket&) const = default;
};

// The padded sizes from 1 to `limit`, in rising order.
std::vector<int> PaddedSizes(int limit);

Bucket BucketFor(int rows, int outputs, const StepLimits& limits);

// Every bucket that BucketFor can give for a step with rows.
std::vector<Bucket> AllBuckets(const StepLimits& limits);

}  // namespace reprise
