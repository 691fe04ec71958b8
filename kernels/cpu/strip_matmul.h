// The matmul for BF16 weights that are compressed as in strips.h: the version for a few rows, which
// waits for memory, and the choice between it, strip_tiles.h and strip_passes.h.
#pragma once

#include <cstdint>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/strip_decoder.h"
#include "kernels/cpu/strip_passes.h"
#include "kernels/cpu/strip_tiles.h"
#include "kernels/cpu/tile.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// Adds the products of a few rows with one strip of a few panels to `sums`, [kRows, kGroupRows].
// Weights are decompressed in registers and used at once. The strip `strips_ahead` later is
// prefetched.
template <int kRows, int kPanels, bool kMaySpill>
[[gnu::always_inline]] inline void AddStrips(const Strip* strips, int64_t strips_ahead,
                                             const float* x, int64_t x_stride, float* sums) {
  Tile<Bf16Decoder, kRows, kPanels> tile;
  tile.LoadSums(sums, kGroupRows);
  for (int slice = 0; slice < kStripSlices; ++slice) {
    REPRISE_UNROLL
    for (int half = 0; half < 2; ++half, x += kHalfSliceWords) {
      REPRISE_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        // Makes the compiler reload activations. Keeping them in registers would spill sums.
        asm volatile("" ::: "memory");
        const Slice& later = strips[p].slices[slice + strips_ahead * kStripSlices];
        __builtin_prefetch(&later.low[half]);
        if (half == 0) __builtin_prefetch(&later.nibbles);
        const Strip::Lines lines = strips[p].template Unpack<kMaySpill>(slice, half);
        tile.AddUnit(x, x_stride, p, lines[0]);
        tile.AddUnit(x + Bf16Decoder::kTerms, x_stride, p, lines[1]);
      }
    }
  }
  tile.StoreSums(sums, kGroupRows);
}

// The task has kRows rows. Its panels take turns, strip by strip.
template <int kRows>
[[gnu::noinline]] void MultiplyFewByStrips(const Product& product, const MatmulTask& task) {
  // How far to prefetch in each of a task's two long streams, which are tiles of one panel.
  constexpr int64_t kLongStreamStrips =
      CeilDiv(kLongStreamAheadBytes / 2, kStripSlices * sizeof(Slice));
  const int64_t table_bytes = product.layout.table_bytes();
  alignas(64) float sums[kRows * kGroupRows];
  Clear(sums, kRows * kGroupRows);
  for (int64_t index = 0; index < product.layout.width / kStripValues; ++index) {
    const float* x = product.x + task.rows.first * product.x_stride + index * kStripWords;
    ForEachPanelTile<DecodingPanelsFor(kRows)>(task.panel_count, [&]<int kPanels>(int first) {
      const int64_t ahead =
          kRows == 1 && kPanels == 1 && task.in_long_stream ? kLongStreamStrips : 1;
      const auto add = [&]<bool kMaySpill>(const Strip* strips) __attribute__((always_inline)) {
        AddStrips<kRows, kPanels, kMaySpill>(strips, ahead, x, product.x_stride,
                                             sums + first * kPanelRows);
      };
      WithStrips<kPanels>(task.panels + first, table_bytes, index, add);
    });
  }
  FinishSums(product, task.rows, task.outputs, sums);
}

inline void MultiplyStrips(const Product& product, const MatmulTask& task) {
  constexpr int kFewRows = 4;
  // With more rows, passes are about as fast on a quiet host, and faster on a busy one.
  constexpr int kMostRowsInTiles = 64;
  if (task.rows.count <= kFewRows) {
    return WithConstantRows<kFewRows>(
        task.rows.count, [&]<int kRows>() { MultiplyFewByStrips<kRows>(product, task); });
  }
  if constexpr (kIsAvx512) {
    if (task.rows.count <= kMostRowsInTiles) return MultiplyStripTiles(product, task);
  }
  MultiplyStripPasses(product, task);
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
