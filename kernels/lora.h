// Low-rank adapters (LoRA). For the rows that use it, an adapter adds scale * (x A^T) B^T to a
// projection of x. A has `rank` rows of the projection's input width, and B^T as many of its output
// width.
//
// A layer holds all adapters' A in one matrix, and their B^T in another, so its bindings are fixed
// and a row's adapter is data. No rank is padded, the weights are widened exactly, and all
// arithmetic is FP32. So a row's bits depend neither on the other rows nor on which other adapters
// are loaded.
#pragma once

#include <cstdint>

namespace reprise {

inline constexpr int32_t kNoAdapter = -1;

// One adapter's part of such a matrix. A vector of "ranges" holds these for each adapter in turn.
struct LoraRange {
  static constexpr int kFloats = 3;

  static constexpr LoraRange Of(const float* ranges, int32_t adapter) {
    if (adapter == kNoAdapter) return {};
    const float* own = ranges + int64_t{kFloats} * adapter;
    return {static_cast<int>(own[0]), static_cast<int>(own[1]), static_cast<int>(own[2])};
  }

  int first_row = 0;
  int rank = 0;  // 0 if the adapter leaves this projection alone.
  // Projections of one input share a product x A^T. In B^T's ranges, this is where the projection's
  // own values start in a row of that product.
  int first_value = 0;
};

}  // namespace reprise
