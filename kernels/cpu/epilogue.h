// The epilogue of every matmul: applies row scales, the bias and Product::epilogue, and stores.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/rowwise.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// Turns one group's `sums`, [rows, kGroupRows], into results.
[[gnu::flatten]] inline void FinishGroup(const Product& product, Range rows, int64_t group,
                                         float* sums) {
  const int64_t first = std::max(group * kGroupRows, product.columns.first);
  const int64_t count = std::min((group + 1) * kGroupRows, product.columns.end()) - first;
  sums += first % kGroupRows;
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
inline void PrefetchResults(const Product& product, Range rows, int64_t group) {
  for (int64_t row = rows.first; row < rows.end(); ++row) {
    const int64_t at = product.OutIndex(row, std::max(group * kGroupRows, product.columns.first));
    REPRISE_UNROLL
    for (int i = 0; i < kGroupRows; i += 16) {
      __builtin_prefetch(product.out + at + i, /*rw=*/1);
      if (product.other != nullptr) __builtin_prefetch(product.other + at + i);
    }
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
