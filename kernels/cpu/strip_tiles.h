// The matmul of up to a few dozen rows with BF16 strips, for processors with 32 wide registers.
// Every tile of rows decompresses the weights anew, in registers, mostly on units that multiplying
// leaves idle.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/strip_decoder.h"
#include "kernels/cpu/tile.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// The sums, lines, tables, a mask and an activation then take 30 of the 32 registers. With 12 rows,
// the compiler spills a sum.
inline constexpr int kStripTileRows = 11, kStripTilePanels = 2;

// Computes the `sums`, [kRows, kGroupRows], of the prepared rows at `x` with kPanels panels. A unit
// of `prefetch` is half a slice.
template <int kRows, int kPanels>
[[gnu::noinline]] void SumStripTile(const Product& product, const float* x,
                                    const std::byte* const* panels, Prefetch prefetch,
                                    float* sums) {
  const int64_t x_stride = product.x_stride, table_bytes = product.layout.table_bytes();
  const int64_t strip_count = product.layout.width / kStripValues;
  const std::byte* own_panels[kPanels];
  REPRISE_UNROLL
  for (int p = 0; p < kPanels; ++p) own_panels[p] = panels[p];
  Tile<Bf16Decoder, kRows, kPanels> tile;
  int64_t ahead = prefetch.offset;
  const auto add = [&]<bool kMaySpill>(const Strip* strips) __attribute__((always_inline)) {
    for (int slice = 0; slice < kStripSlices; ++slice) {
      REPRISE_UNROLL
      for (int half = 0; half < 2; ++half, x += kHalfSliceWords, ahead += prefetch.advance) {
        Strip::Lines lines[kPanels];
        REPRISE_UNROLL
        for (int p = 0; p < kPanels; ++p) {
          __builtin_prefetch(own_panels[p] + ahead);
          lines[p] = strips[p].template Unpack<kMaySpill>(slice, half);
        }
        REPRISE_UNROLL
        for (int line = 0; line < 2; ++line) {
          tile.AddUnits(x + line * Bf16Decoder::kTerms, x_stride,
                        [&](int p) { return lines[p][line]; });
        }
      }
    }
  };
  for (int64_t index = 0; index < strip_count; ++index) {
    WithStrips<kPanels>(own_panels, table_bytes, index, add);
  }
  tile.StoreSums(sums, kGroupRows);
}

inline void MultiplyStripTiles(const Product& product, const MatmulTask& task) {
  const int64_t tiles = CeilDiv(task.rows.count, kStripTileRows);
  const int64_t panel_bytes = product.layout.panel_bytes();
  constexpr int64_t kStripBytes = sizeof(StripTable) + kStripSlices * sizeof(Slice);
  const int64_t advance = CeilDiv(kStripBytes / (2 * kStripSlices), tiles);
  ForEachTile<kStripTileRows>(task.rows, [&](Range tile, int64_t index) {
    alignas(64) float sums[kStripTileRows * kGroupRows];
    const float* x = product.x + tile.first * product.x_stride;
    // A lone tile prefetches just ahead of itself. Several each take a share of the next group.
    const Prefetch prefetch = {
        tiles == 1 ? kStreamAheadBytes : panel_bytes + panel_bytes * index / tiles, advance};
    PrefetchResults(product, tile, task.outputs);
    WithConstantRows<kStripTileRows>(tile.count, [&]<int kRows>() {
      ForEachPanelTile<kStripTilePanels>(task.panel_count, [&]<int kPanels>(int first) {
        SumStripTile<kRows, kPanels>(product, x, task.panels + first, prefetch,
                                     sums + first * kPanelRows);
      });
    });
    FinishSums(product, tile, task.outputs, sums);
  });
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
