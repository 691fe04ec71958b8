// The epilogue of every matmul: applies row scales, the bias and Product::epilogue, and stores.
#pragma once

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
inline void PrefetchResults(const Product& product, Range rows, Range outputs) {
  for (int64_t row = rows.first; row < rows.end(); ++row) {
    const int64_t at = product.OutIndex(row, outputs.first);
    for (int i = 0; i < outputs.count; i += 16) {
      __builtin_prefetch(product.out + at + i, /*rw=*/1);
      if (product.other != nullptr) __builtin_prefetch(product.other + at + i);
    }
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
