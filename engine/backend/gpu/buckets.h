// Buckets: the padded step sizes for which CUDA graphs and Vulkan command buffers are built. A step
// runs in the smallest bucket that holds it.
#pragma once

#include <compare>
#include <vector>

#include "engine/graph/program.h"

namespace reprise {

struct Bucket {
  int rows = 0;
  int outputs = 0;  // Rows that are sampled.

  auto operator<=>(const Bucket&) const = default;
};

// The padded sizes from 1 to `limit`, in rising order.
std::vector<int> PaddedSizes(int limit);

Bucket BucketFor(int rows, int outputs, const StepLimits& limits);

// Every bucket that BucketFor can give for a step with rows.
std::vector<Bucket> AllBuckets(const StepLimits& limits);

}  // namespace reprise
