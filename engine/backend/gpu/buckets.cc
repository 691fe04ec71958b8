#include "engine/backend/gpu/buckets.h"

#include <algorithm>
#include <bit>

#include "kernels/arithmetic.h"

namespace reprise {
namespace {

// Sizes are 1, then powers of two from 8 to 256, then finer steps. Large sizes need the finer steps
// because cuBLASLt, which is used there, computes padding rows, while our kernels skip them.
int Pad(int size, int limit) {
  if (size <= 1) return size;
  const int power = std::max<int>(8, std::bit_ceil<unsigned>(size));
  return std::min<int>(limit, size <= 256 ? power : RoundUp(size, std::max(128, power / 8)));
}

}  // namespace

std::vector<int> PaddedSizes(int limit) {
  std::vector<int> sizes;
  for (int size = 0; size < limit;) sizes.push_back(size = Pad(size + 1, limit));
  return sizes;
}

Bucket BucketFor(int rows, int outputs, const StepLimits& limits) {
  return {Pad(rows, limits.rows), Pad(outputs, limits.outputs)};
}

std::vector<Bucket> AllBuckets(const StepLimits& limits) {
  std::vector<Bucket> buckets;
  for (const int rows : PaddedSizes(limits.rows)) {
    buckets.push_back({rows, 0});
    for (const int outputs : PaddedSizes(limits.outputs)) {
      if (buckets.back().outputs >= rows) break;
      buckets.push_back({rows, outputs});
    }
  }
  return buckets;
}

}  // namespace reprise
