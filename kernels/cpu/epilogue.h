// The epilogue of every matmul: applies row scales, the bias and Product::epilogue, and stores.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/rowwise.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// Turns `sums`, [rows, kGroupRows], into results. The sums start at the panel of the first output.
[[gnu::flatten]] inline void FinishSums(const Product& product, Range rows, Range outputs,
                                        float* sums) {
  const auto [first, count] = outputs;
  sums += first % kPanelRows;
  for (int64_t row = rows.first; row < rows.end(); ++row, sums += kGroupRows) {
    const int64_t at = product.OutIndex(row, first);
    if (product.row_scales != nullptr) MultiplyEach(sums, product.row_scales + first, count, sums);
    if (product.bias != nullptr) Add(sums, product.bias + first, count, sums);
    switch (product.epilogue) {
      case Product::Epilogue::kStore:
        Copy(sums, count, product.out + at);
        break;
      case Product::Epilogue::kAdd:
        Add(product.other + at, sums, count, product.out + at);
        break;
      case Product::Epilogue::kGate:
        Gate(product.other + at, sums, product.gating, count, product.out + at);
        break;
    }
  }
}

// Rows of results lie far apart in memory, so without a prefetch each would be a cache miss.
// A function that only prefetches must be inlined, or GCC takes it to do nothing and drops the
// call.
[[gnu::always_inline]] inline void PrefetchResults(const Product& product, Range rows,
                                                   Range outputs) {
  for (int64_t row = rows.first; row < rows.end(); ++row) {
    const int64_t at = product.OutIndex(row, outputs.first);
    for (int i = 0; i < outputs.count; i += 16) {
      __builtin_prefetch(product.out + at + i, /*rw=*/1);
      if (product.other != nullptr) __builtin_prefetch(product.other + at + i);
    }
  }
}

// Prefetches the results of the rows a few after `tile`, and for the first tile of `rows` also its
// own. It is for loops in which one tile takes less time than a miss.
[[gnu::always_inline]] inline void PrefetchResultsAhead(const Product& product, Range tile,
                                                        Range rows, Range outputs) {
  constexpr int64_t kAheadRows = 4;
  const int64_t first = tile.first == rows.first ? rows.first : tile.first + kAheadRows;
  PrefetchResults(product, {first, std::min(tile.end() + kAheadRows, rows.end()) - first}, outputs);
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
