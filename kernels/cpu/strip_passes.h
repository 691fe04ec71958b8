// The matmul of many rows with BF16 strips. In each pass over a few strips, the first tile of rows
// stores their plain lines as it multiplies, and the other tiles read those. That costs about as
// much as one more row on AVX2, and three on AVX-512.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/strip_decoder.h"
#include "kernels/cpu/tile.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// The sums and plain lines make an object of about 200 KB, which lives on the stack.
class StripPasses {
 public:
  static constexpr int kMaxRows = 256;  // The most rows that share one decompression of a strip.

  StripPasses(const Product& product, const MatmulTask& task)
      : product_(product), task_(task), table_bytes_(product.layout.table_bytes()) {}

  [[gnu::noinline]] void Multiply(Range rows) {
    Clear(sums_[0], rows.count * kGroupRows);
    const int64_t strips = product_.layout.width / kStripValues;
    const int64_t advance =
        CeilDiv(sizeof(Slice) / Slice::kLines, CeilDiv(rows.count, kMaxTileRows));
    for (int64_t first = 0; first < strips; first += kPassStrips) {
      const Range pass = {first, std::min(kPassStrips, strips - first)};
      const bool is_last = pass.end() == strips;
      const int64_t next_pass_at = table_bytes_ + pass.end() * kStripSlices * sizeof(Slice);
      ForEachTile(rows, [&](Range tile, int64_t index) {
        // Each tile prefetches a share of the next pass, which keeps the memory bus busy
        // throughout.
        const int64_t ahead = next_pass_at + index * advance * pass.count * kStripLines;
        float* sums = sums_[tile.first - rows.first];
        if (is_last) PrefetchResultsAhead(product_, tile, rows, task_.outputs);
        WithConstantRows(tile.count, [&]<int kRows>() {
          ForEachPanelTile<PanelsFor(kRows)>(task_.panel_count, [&]<int kPanels>(int p) {
            const Prefetch prefetch = {ahead, advance, task_.panels + p};
            if (index == 0) {
              UnpackAndAdd<kRows, kPanels>(tile.first, p, pass, prefetch, sums + p * kPanelRows);
            } else {
              Add<kRows, kPanels>(tile.first, p, pass, prefetch, sums + p * kPanelRows);
            }
          });
        });
        if (is_last) FinishSums(product_, tile, task_.outputs, sums);
      });
    }
  }

 private:
  static constexpr int64_t kPassStrips = 16;  // Their plain lines fit the L2 cache.
  static constexpr int kStripLines = kStripSlices * Slice::kLines;
  // The spare lines keep the panels in different sets of the cache.
  static constexpr int64_t kPassFloats = (kPassStrips * kStripLines + 4) * kPanelRows;

  const float* ActivationsOf(int64_t row, Range pass) const {
    return product_.x + row * product_.x_stride + pass.first * kStripWords;
  }

  static auto PanelAt(const float* plain) {
    return [=](int p) { return reinterpret_cast<const std::byte*>(plain + p * kPassFloats); };
  }

  // Adds a pass of kPanels panels, from `panel` on, to the `sums` of kRows rows.
  template <int kRows, int kPanels>
  [[gnu::noinline]] void Add(int64_t first_row, int panel, Range pass, Prefetch prefetch,
                             float* sums) const {
    Tile<Bf16Decoder, kRows, kPanels> tile;
    tile.LoadSums(sums, kGroupRows);
    tile.Add(ActivationsOf(first_row, pass), product_.x_stride,
             PanelAt(plain_ + panel * kPassFloats), pass.count * kStripLines, prefetch);
    tile.StoreSums(sums, kGroupRows);
  }

  // The same for the first tile, which also fills plain_.
  template <int kRows, int kPanels>
  [[gnu::noinline]] void UnpackAndAdd(int64_t first_row, int panel, Range pass, Prefetch prefetch,
                                      float* sums) {
    Tile<Bf16Decoder, kRows, kPanels> tile;
    tile.LoadSums(sums, kGroupRows);
    // A copy, which the compiler need not load again after each store.
    const std::byte* packed[kPanels];
    REPRISE_UNROLL
    for (int p = 0; p < kPanels; ++p) packed[p] = task_.panels[panel + p];
    prefetch.panels = packed;
    const float* x = ActivationsOf(first_row, pass);
    const int64_t x_stride = product_.x_stride;
    float* plain = plain_ + panel * kPassFloats;
    const auto add = [&]<bool kMaySpill>(const Strip* strips) __attribute__((always_inline)) {
      for (int slice = 0; slice < kStripSlices; ++slice) {
        REPRISE_UNROLL
        for (int line = 0; line < Slice::kLines; ++line) {
          // The slice's second half is not needed until line 2. But decompressing it before line 1
          // lets the compiler keep every sum in a register.
          if (line < 2) {
            REPRISE_UNROLL
            for (int p = 0; p < kPanels; ++p)
              strips[p].UnpackTo<kMaySpill>(slice, line,
                                            plain + p * kPassFloats + line * kPanelRows);
          }
          tile.Add(x, x_stride, PanelAt(plain), 1, prefetch);
          plain += kPanelRows;
          x += Bf16Decoder::kTerms;
          prefetch.offset += prefetch.advance;
        }
      }
    };
    for (int64_t index = pass.first; index < pass.end(); ++index) {
      WithStrips<kPanels>(packed, table_bytes_, index, add);
    }
    tile.StoreSums(sums, kGroupRows);
  }

  const Product& product_;
  const MatmulTask& task_;
  int64_t table_bytes_;
  alignas(64) float sums_[kMaxRows][kGroupRows];
  alignas(64) float plain_[kGroupPanels * kPassFloats];
};

inline void MultiplyStripPasses(const Product& product, const MatmulTask& task) {
  StripPasses passes(product, task);
  ForEachTile<StripPasses::kMaxRows>(task.rows,
                                     [&](Range rows, int64_t /*index*/) { passes.Multiply(rows); });
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
