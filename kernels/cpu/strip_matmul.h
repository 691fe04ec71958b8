// The matmul for BF16 weights that are compressed as in strips.h. One call computes one group of
// outputs. Slices are decompressed into the lines of a plain panel, so each sum adds the same terms
// in the same order as without compression.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/float_decoders.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/strips.h"
#include "kernels/cpu/tile.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// The 32-bit words of a prepared row that one slice, and one strip, multiply.
inline constexpr int kSliceWords = Slice::kLines * Bf16Decoder::kTerms;
inline constexpr int kStripWords = kStripSlices * kSliceWords;

// One strip of one panel.
struct Strip {
  using Lines = std::array<std::array<Vec, kPanelVectors>, 2>;

  const StripTable* table;
  const Slice* slices;

  Strip operator+(int64_t strips) const { return {table + strips, slices + strips * kStripSlices}; }

  // Decompresses one half of a slice into two plain lines, and prefetches that of the next strip.
  template <bool kMaySpill>
  [[gnu::always_inline]] Lines Unpack(int index, int half) const {
    const Slice& slice = slices[index];
    __builtin_prefetch(&slices[index + kStripSlices].low[half]);
    if (half == 0) __builtin_prefetch(&slices[index + kStripSlices].nibbles);
    Lines lines;
    REPRISE_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      const auto vector_of = [v](const Slice::Line& line) {
        return reinterpret_cast<Ints>(Load(&line[v * sizeof(Vec)]));
      };
      const auto nibbles_of = [&](const Slice::Line& line) {
        return vector_of(line) >> 4 * half & 0x0f0f0f0f;
      };
      const Ints nibbles = nibbles_of(slice.nibbles);
      const Ints high = kMaySpill && table->spills()
                            ? nibbles_of(table->spill()[index]) << 4 | nibbles
                            : LookUpBytes(LoadTable(table), nibbles);
      lines[0][v] = InterleaveFirstBytes(vector_of(slice.low[half]), high);
      lines[1][v] = InterleaveLastBytes(vector_of(slice.low[half]), high);
    }
    return lines;
  }

  template <bool kMaySpill>
  void UnpackTo(float* plain) const {
    const Strip strip = *this;  // A copy, which the compiler knows the stores cannot alias.
    for (int slice = 0; slice < kStripSlices; ++slice) {
      const Lines halves[] = {strip.Unpack<kMaySpill>(slice, 0), strip.Unpack<kMaySpill>(slice, 1)};
      REPRISE_UNROLL
      for (int v = 0; v < Slice::kLines * kPanelVectors; ++v, plain += kLanes) {
        const int line = v / kPanelVectors;
        Store(halves[line / 2][line % 2][v % kPanelVectors], plain);
      }
    }
  }
};

// A few rows against one strip of a few panels. Weights are decompressed in registers and used at
// once.
template <int kRows>
class StripTile {
 public:
  static constexpr int kPanels =
      std::min<int>(kGroupPanels, std::bit_floor(unsigned{kRegisters / 4 / kRows}));

  // `sums` is [kRows, kGroupRows].
  template <bool kMaySpill>
  [[gnu::noinline]] static void Add(std::array<Strip, kPanels> strips, const float* x,
                                    int64_t x_stride, float* sums) {
    Tile<Bf16Decoder, kRows, kPanels> tile;
    tile.LoadSums(sums, kGroupRows);
    for (int slice = 0; slice < kStripSlices; ++slice) {
      REPRISE_UNROLL
      for (int half = 0; half < 2; ++half, x += kSliceWords / 2) {
        REPRISE_UNROLL
        for (int p = 0; p < kPanels; ++p) {
          // Makes the compiler reload activations. Keeping them in registers would spill sums.
          asm volatile("" ::: "memory");
          const Strip::Lines lines = strips[p].template Unpack<kMaySpill>(slice, half);
          tile.AddUnit(x, x_stride, p, lines[0]);
          tile.AddUnit(x + Bf16Decoder::kTerms, x_stride, p, lines[1]);
        }
      }
    }
    tile.StoreSums(sums, kGroupRows);
  }
};

class StripGroup {
 public:
  static constexpr int kFewRows = kRegisters / 4;
  static constexpr int kMaxRows = 256;  // The most rows that share one decompression of a strip.

  StripGroup(const Product& product, int64_t group)
      : product_(product), group_(group), strips_(product.layout.width / kStripValues) {
    const PanelLayout& layout = product.layout;
    for (int p = 0; p < kGroupPanels; ++p) {
      const std::byte* panel = product.weight + layout.PanelIndex(group, p) * layout.panel_bytes();
      panels_[p] = {reinterpret_cast<const StripTable*>(panel),
                    reinterpret_cast<const Slice*>(panel + layout.table_bytes())};
    }
  }

  template <int kRows>
  [[gnu::noinline]] void MultiplyFew(int64_t first_row) const {
    using FewTile = StripTile<kRows>;
    alignas(64) float sums[kRows * kGroupRows];
    Clear(sums, kRows * kGroupRows);
    const float* x = product_.x + first_row * product_.x_stride;
    for (int64_t s = 0; s < strips_; ++s, x += kStripWords) {
      for (int first = 0; first < kGroupPanels; first += FewTile::kPanels) {
        std::array<Strip, FewTile::kPanels> strips;
        bool spills = false;
        REPRISE_UNROLL
        for (int p = 0; p < FewTile::kPanels; ++p) {
          strips[p] = panels_[first + p] + s;
          spills |= strips[p].table->spills();
        }
        auto* add = &FewTile::template Add<false>;
        if (spills) add = &FewTile::template Add<true>;
        add(strips, x, product_.x_stride, sums + first * kPanelRows);
      }
    }
    FinishGroup(product_, {first_row, kRows}, group_, sums);
  }

  // For many rows. Each pass decompresses kPassStrips strips into a buffer that fits the L1 cache,
  // and the Tile of tile.h then multiplies all rows with that buffer.
  [[gnu::noinline]] void MultiplyMany(Range rows) const {
    alignas(64) float sums[kMaxRows][kGroupRows];
    alignas(64) PassOfPanel plain[kGroupPanels];
    Clear(sums[0], rows.count * kGroupRows);
    const int64_t tiles = CeilDiv(rows.count, kMaxTileRows);
    for (int64_t first = 0; first < strips_; first += kPassStrips) {
      const Range pass = {first, std::min(kPassStrips, strips_ - first)};
      UnpackPass(pass, plain);
      ForEachTile(rows, [&](Range tile, int64_t index) {
        const bool is_last = pass.end() == strips_;
        float* tile_sums = sums[tile.first - rows.first];
        if (is_last) PrefetchResults(product_, tile, group_);
        WithConstantRows(tile.count, [&]<int kRows>() {
          for (int p = 0; p < kGroupPanels; p += Tile<Bf16Decoder, kRows>::kPanels) {
            AddPass<kRows>(plain + p, pass, tile.first,
                           ShareOfNextPass(panels_[p] + pass.end(), plain[p], index, tiles),
                           tile_sums + p * kPanelRows);
          }
        });
        if (is_last) FinishGroup(product_, tile, group_, tile_sums);
      });
    }
  }

 private:
  static constexpr int64_t kPassStrips = 2;
  static constexpr int kStripLines = kStripSlices * Slice::kLines;
  // The spare lines keep the panels in different sets of the cache.
  using PassOfPanel = float[kPassStrips * kStripLines + 4][kPanelRows];

  void UnpackPass(Range pass, PassOfPanel* plain) const {
    for (int p = 0; p < kGroupPanels; ++p) {
      for (int64_t s = 0; s < pass.count; ++s) {
        const Strip strip = panels_[p] + (pass.first + s);
        float* to = plain[p][s * kStripLines];
        strip.table->spills() ? strip.UnpackTo<true>(to) : strip.UnpackTo<false>(to);
      }
    }
  }

  // Each tile prefetches a share of the next pass, which keeps the memory bus busy throughout.
  static Prefetch ShareOfNextPass(Strip next, const PassOfPanel& plain, int64_t tile,
                                  int64_t tiles) {
    const int64_t advance = CeilDiv(sizeof(Slice) / Slice::kLines, tiles);
    const intptr_t apart =
        reinterpret_cast<intptr_t>(next.slices) - reinterpret_cast<intptr_t>(plain);
    return {apart + tile * advance * kPassStrips * kStripLines, advance};
  }

  template <int kRows>
  [[gnu::noinline]] void AddPass(const PassOfPanel* plain, Range pass, int64_t first_row,
                                 Prefetch prefetch, float* sums) const {
    Tile<Bf16Decoder, kRows> tile;
    tile.LoadSums(sums, kGroupRows);
    tile.Add(
        product_.x + first_row * product_.x_stride + pass.first * kStripWords, product_.x_stride,
        [&](int p) { return reinterpret_cast<const std::byte*>(plain[p]); },
        pass.count * kStripLines, prefetch);
    tile.StoreSums(sums, kGroupRows);
  }

  const Product& product_;
  int64_t group_;
  int64_t strips_;              // The number of strips in a panel.
  Strip panels_[kGroupPanels];  // The first strip of each panel.
};

inline void MultiplyStrips(const Product& product, Range rows, int64_t group) {
  const StripGroup weights(product, group);
  ForEachTile<StripGroup::kMaxRows>(rows, [&](Range tile, int64_t /*index*/) {
    if (tile.count > StripGroup::kFewRows) return weights.MultiplyMany(tile);
    WithConstantRows<StripGroup::kFewRows>(
        tile.count, [&]<int kRows>() { weights.MultiplyFew<kRows>(tile.first); });
  });
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
