// The matmul for FP8 weights. Codes are widened to BF16, which is exact, and multiplied as BF16
// weights are. Each pass of 128 columns is summed from zero, and then added to the total, times its
// block's scale. The epilogue applies a row's scale.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/float_decoders.h"
#include "kernels/cpu/fp8.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/tile.h"
#include "kernels/encodings/blocks.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

class Fp8Matmul {
 public:
  static constexpr int kMaxRows = 256;  // The most rows that share one widening of a pass.

  Fp8Matmul(const Product& product, const MatmulTask& task)
      : product_(product),
        task_(task),
        scale_bytes_(product.layout.encoding == Encoding::kFp8Block ? kLineBytes : 0) {}

  // Weights are widened in registers and used at once.
  template <int kRows>
  [[gnu::noinline]] void MultiplyFew(int64_t first_row) const {
    alignas(64) float sums[kRows * kGroupRows];
    Clear(sums, kRows * kGroupRows);
    for (int64_t index = 0; index < passes(); ++index) {
      const Pass pass = PassAt(index);
      const float* x = product_.x + first_row * product_.x_stride + index * kPassWords;
      ForEachPanelTile<DecodingPanelsFor(kRows)>(task_.panel_count, [&]<int kPanels>(int first) {
        WidenAndAdd<kRows, kPanels>(pass, first, x, sums);
      });
    }
    FinishSums(product_, {first_row, kRows}, task_.outputs, sums);
  }

  // For many rows. Each pass is widened into a buffer that fits the L1 cache, for all of them.
  [[gnu::noinline]] void MultiplyMany(Range rows) const {
    alignas(64) float sums[kMaxRows][kGroupRows];
    alignas(64) PlainPass plain[kGroupPanels];
    Clear(sums[0], rows.count * kGroupRows);
    const int64_t share = CeilDiv(kPassLines + 1, CeilDiv(rows.count, kMaxTileRows));
    for (int64_t index = 0; index < passes(); ++index) {
      const Pass pass = PassAt(index);
      const bool is_last = index + 1 == passes();
      WidenPass(pass, plain);
      ForEachTile(rows, [&](Range tile, int64_t tile_index) {
        PrefetchNextPass(pass, {tile_index * share, share});
        if (is_last) PrefetchResults(product_, tile, task_.outputs);
        const float* x = product_.x + tile.first * product_.x_stride + index * kPassWords;
        float* tile_sums = sums[tile.first - rows.first];
        WithConstantRows(tile.count,
                         [&]<int kRows>() { AddPass<kRows>(pass, plain, x, tile_sums); });
        if (is_last) FinishSums(product_, tile, task_.outputs, tile_sums);
      });
    }
  }

 private:
  // A cache line of a panel has the codes of four columns, or the scales of one block.
  static constexpr int kLineBytes = 64, kLineValues = kLineBytes / kPanelRows;
  static constexpr int kPassValues = block::Fp8Block::kValues;
  static constexpr int kPassLines = kPassValues / kLineValues;
  // The 32-bit words of a prepared row that one line, and one pass, multiply.
  static constexpr int kLineWords = 2 * Bf16Decoder::kTerms, kPassWords = kPassLines * kLineWords;

  // "Plain" is the panel layout of BF16. The spare lines keep panels in different cache sets.
  using PlainLines = std::array<std::array<Vec, kPanelVectors>, 2>;
  using PlainPass = float[2 * kPassLines + 4][kPanelRows];

  // One pass of each panel. Without blocks, the last pass may be short.
  struct Pass {
    const std::byte* scales[kGroupPanels];
    const std::byte* codes[kGroupPanels];
    int panels;
    int64_t lines;
  };

  int64_t passes() const { return CeilDiv(product_.layout.width, kPassValues); }

  Pass PassAt(int64_t index) const {
    static constexpr float kOnes[kPanelRows] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    Pass pass = {.panels = task_.panel_count};
    for (int p = 0; p < pass.panels; ++p) {
      const std::byte* start = task_.panels[p] + index * (scale_bytes_ + kPassLines * kLineBytes);
      pass.scales[p] = scale_bytes_ > 0 ? start : reinterpret_cast<const std::byte*>(kOnes);
      pass.codes[p] = start + scale_bytes_;
    }
    pass.lines =
        std::min<int64_t>(kPassLines, product_.layout.width / kLineValues - index * kPassLines);
    return pass;
  }

  [[gnu::always_inline]] static PlainLines Widen(const std::byte* line) {
    PlainLines plain;
    REPRISE_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      const auto pairs = WidenToBf16(reinterpret_cast<Ints>(Load(line + v * sizeof(Vec))));
      plain[0][v] = pairs[0];
      plain[1][v] = pairs[1];
    }
    return plain;
  }

  template <int kRows, int kPanels>
  [[gnu::noinline]] void WidenAndAdd(const Pass& pass, int first_panel, const float* x,
                                     float* sums) const {
    const int64_t stride = product_.x_stride, bytes = pass.lines * kLineBytes;
    const std::byte* codes[kPanels];
    REPRISE_UNROLL
    for (int p = 0; p < kPanels; ++p) codes[p] = pass.codes[first_panel + p];
    Tile<Bf16Decoder, kRows, kPanels> tile;
    for (int64_t at = 0; at < bytes; at += kLineBytes, x += kLineWords) {
      REPRISE_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        // Makes the compiler reload activations. Keeping them in registers would spill sums.
        asm volatile("" ::: "memory");
        __builtin_prefetch(codes[p] + at + kPassValues * kPanelRows);
        const PlainLines plain = Widen(codes[p] + at);
        tile.AddUnit(x, stride, p, plain[0]);
        tile.AddUnit(x + Bf16Decoder::kTerms, stride, p, plain[1]);
      }
    }
    tile.AddSumsTo(pass.scales + first_panel, sums + first_panel * kPanelRows, kGroupRows);
  }

  // `pass` is a copy, which the compiler knows the stores cannot alias.
  static void WidenPass(Pass pass, PlainPass* plain) {
    for (int64_t line = 0; line < pass.lines; ++line) {
      for (int p = 0; p < pass.panels; ++p) {
        const PlainLines lines = Widen(pass.codes[p] + line * kLineBytes);
        REPRISE_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) {
          Store(lines[0][v], plain[p][2 * line] + v * kLanes);
          Store(lines[1][v], plain[p][2 * line + 1] + v * kLanes);
        }
      }
    }
  }

  // Each tile prefetches a share of the next pass, which keeps the memory bus busy throughout.
  [[gnu::always_inline]] static void PrefetchNextPass(const Pass& pass, Range lines) {
    for (int64_t line = lines.first; line < std::min<int64_t>(lines.end(), kPassLines + 1);
         ++line) {
      for (int p = 0; p < pass.panels; ++p)
        __builtin_prefetch(pass.codes[p] + (pass.lines + line) * kLineBytes);
    }
  }

  template <int kRows>
  [[gnu::noinline]] void AddPass(const Pass& pass, const PlainPass* plain, const float* x,
                                 float* sums) const {
    ForEachPanelTile<PanelsFor(kRows)>(pass.panels, [&]<int kPanels>(int first) {
      const auto panel_at = [&](int p) {
        return reinterpret_cast<const std::byte*>(plain[first + p]);
      };
      Tile<Bf16Decoder, kRows, kPanels> tile;
      tile.Add(x, product_.x_stride, panel_at, 2 * pass.lines, {});
      tile.AddSumsTo(pass.scales + first, sums + first * kPanelRows, kGroupRows);
    });
  }

  const Product& product_;
  const MatmulTask& task_;
  int64_t scale_bytes_;  // Before the codes of each pass of a panel.
};

inline void MultiplyFp8(const Product& product, const MatmulTask& task) {
  const Fp8Matmul weights(product, task);
  ForEachTile<Fp8Matmul::kMaxRows>(task.rows, [&](Range tile, int64_t /*index*/) {
    if (tile.count > kMaxDecodingRows) return weights.MultiplyMany(tile);
    WithConstantRows<kMaxDecodingRows>(
        tile.count, [&]<int kRows>() { weights.MultiplyFew<kRows>(tile.first); });
  });
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
