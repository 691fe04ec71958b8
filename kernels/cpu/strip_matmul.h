// The matmul for BF16 weights that are compressed as in strips.h. Slices are decompressed into the
// lines of a plain panel, so each sum adds the same terms in the same order as without compression.
#pragma once

#include <algorithm>
#include <array>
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
  int64_t slices_ahead;  // How far to prefetch.

  // Decompresses one half of a slice into two plain lines, and prefetches that of a later strip.
  template <bool kMaySpill>
  [[gnu::always_inline]] Lines Unpack(int index, int half) const {
    const Slice& slice = slices[index];
    __builtin_prefetch(&slices[index + slices_ahead].low[half]);
    if (half == 0) __builtin_prefetch(&slices[index + slices_ahead].nibbles);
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
};

// With many rows, a pass takes up to this many strips, whose plain lines fit the L2 cache.
inline constexpr int64_t kMaxPassStrips = 16;
inline constexpr int kStripLines = kStripSlices * Slice::kLines;
// A pass of one panel. The spare lines keep the panels in different sets of the cache.
inline constexpr int64_t kPassFloats = (kMaxPassStrips * kStripLines + 4) * kPanelRows;

// Adds the products of a few rows with one strip of a few panels to `sums`, [kRows, kGroupRows].
// Weights are decompressed in registers and used at once. With kKeeps, they are also stored for
// other rows, in `plain`, [kPanels, kPassFloats].
template <int kRows, int kPanels, bool kKeeps, bool kMaySpill>
[[gnu::always_inline]] inline void AddStrips(const Strip* strips, const float* x, int64_t x_stride,
                                             float* sums, float* plain) {
  constexpr int kHalfWords = kSliceWords / 2;
  Tile<Bf16Decoder, kRows, kPanels> tile;
  tile.LoadSums(sums, kGroupRows);
  for (int slice = 0; slice < kStripSlices; ++slice) {
    REPRISE_UNROLL
    for (int half = 0; half < 2; ++half, x += kHalfWords) {
      // With kKeeps, the stores would make the compiler load the activations again for each panel.
      constexpr bool kCopies = kKeeps && kPanels > 1;
      float copies[kRows * kHalfWords];
      REPRISE_UNROLL
      for (int i = 0; i < kRows * kHalfWords && kCopies; ++i)
        copies[i] = x[i / kHalfWords * x_stride + i % kHalfWords];
      const float* words = kCopies ? copies : x;
      const int64_t stride = kCopies ? kHalfWords : x_stride;
      REPRISE_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        // Makes the compiler reload activations. Keeping them in registers would spill sums.
        if constexpr (!kCopies) asm volatile("" ::: "memory");
        const Strip::Lines lines = strips[p].template Unpack<kMaySpill>(slice, half);
        tile.AddUnit(words, stride, p, lines[0]);
        tile.AddUnit(words + Bf16Decoder::kTerms, stride, p, lines[1]);
        if constexpr (kKeeps) {
          float* to = plain + p * kPassFloats + (slice * Slice::kLines + 2 * half) * kPanelRows;
          REPRISE_UNROLL
          for (int v = 0; v < 2 * kPanelVectors; ++v)
            Store(lines[v / kPanelVectors][v % kPanelVectors], to + v * kLanes);
        }
      }
    }
  }
  tile.StoreSums(sums, kGroupRows);
}

class StripMatmul {
 public:
  static constexpr int kMaxRows = 256;  // The most rows that share one decompression of a strip.

  StripMatmul(const Product& product, const MatmulTask& task)
      : product_(product), task_(task), strips_(product.layout.width / kStripValues) {
    for (int p = 0; p < task.panel_count; ++p) {
      slices_[p] = task.panels[p] + product.layout.table_bytes();
    }
  }

  template <int kRows>
  [[gnu::noinline]] void MultiplyFew(int64_t first_row) const {
    alignas(64) float sums[kRows * kGroupRows];
    Clear(sums, kRows * kGroupRows);
    for (int64_t strip = 0; strip < strips_; ++strip)
      AddStrip<kRows, false>(strip, first_row, sums, nullptr);
    FinishSums(product_, {first_row, kRows}, task_.outputs, sums);
  }

  // In each pass, the first few rows decompress the weights as they multiply, which takes units of
  // the processor that multiplying leaves idle. The other rows read the plain lines that they keep.
  [[gnu::noinline]] void MultiplyMany(Range rows) const {
    // These take about 200 KB of the stack.
    alignas(64) float sums[kMaxRows][kGroupRows];
    alignas(64) float plain[kGroupPanels * kPassFloats];
    Clear(sums[0], rows.count * kGroupRows);
    const Range leaders = {rows.first, kLeaders}, others = {leaders.end(), rows.count - kLeaders};
    const int64_t advance =
        CeilDiv(sizeof(Slice) / Slice::kLines, CeilDiv(others.count, kMaxTileRows));
    // Long passes load and store the sums less often. Short ones load the memory more evenly.
    const int64_t pass_strips = rows.count > 16 ? kMaxPassStrips : 2;
    for (int64_t first = 0; first < strips_; first += pass_strips) {
      const Range pass = {first, std::min(pass_strips, strips_ - first)};
      const bool is_last = pass.end() == strips_;
      if (is_last) PrefetchResultsAhead(product_, leaders, rows, task_.outputs);
      for (int64_t s = 0; s < pass.count; ++s) {
        AddStrip<kLeaders, true>(first + s, rows.first, sums[0],
                                 plain + s * kStripLines * kPanelRows);
      }
      if (is_last) FinishSums(product_, leaders, task_.outputs, sums[0]);
      ForEachTile(others, [&](Range tile, int64_t index) {
        // Each tile prefetches a share of the next pass, which keeps the memory bus busy
        // throughout.
        const int64_t ahead =
            pass.end() * kStripSlices * sizeof(Slice) + index * advance * pass.count * kStripLines;
        float* tile_sums = sums[tile.first - rows.first];
        if (is_last) PrefetchResultsAhead(product_, tile, rows, task_.outputs);
        WithConstantRows(tile.count, [&]<int kRows>() {
          ForEachPanelTile<PanelsFor(kRows)>(task_.panel_count, [&]<int kPanels>(int p) {
            AddPass<kRows, kPanels>(plain + p * kPassFloats, pass, tile.first,
                                    {ahead, advance, slices_ + p}, tile_sums + p * kPanelRows);
          });
        });
        if (is_last) FinishSums(product_, tile, task_.outputs, tile_sums);
      });
    }
  }

 private:
  // How far to prefetch in each of a task's two long streams, which are tiles of one panel.
  static constexpr int64_t kLongStreamStrips =
      CeilDiv(kLongStreamAheadBytes / 2, kStripSlices * sizeof(Slice));
  static constexpr int kLeaders = 4;  // The rows that decompress.
  static_assert(kLeaders <= kMaxDecodingRows, "MultiplyMany needs rows after the leaders");

  template <int kRows, bool kKeeps>
  [[gnu::always_inline]] void AddStrip(int64_t strip, int64_t first_row, float* sums,
                                       float* plain) const {
    const float* x = product_.x + first_row * product_.x_stride + strip * kStripWords;
    ForEachPanelTile<DecodingPanelsFor(kRows)>(task_.panel_count, [&]<int kPanels>(int first) {
      Strip strips[kPanels];
      bool spills = false;
      REPRISE_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        strips[p] = {reinterpret_cast<const StripTable*>(task_.panels[first + p]) + strip,
                     reinterpret_cast<const Slice*>(slices_[first + p]) + strip * kStripSlices,
                     (kRows == 1 && kPanels == 1 && task_.in_long_stream ? kLongStreamStrips : 1) *
                         kStripSlices};
        spills |= strips[p].table->spills();
      }
      float* tile_sums = sums + first * kPanelRows;
      float* kept = kKeeps ? plain + first * kPassFloats : nullptr;
      if (spills) [[unlikely]] {
        return AddStrips<kRows, kPanels, kKeeps, true>(strips, x, product_.x_stride, tile_sums,
                                                       kept);
      }
      AddStrips<kRows, kPanels, kKeeps, false>(strips, x, product_.x_stride, tile_sums, kept);
    });
  }

  template <int kRows, int kPanels>
  [[gnu::noinline]] void AddPass(const float* plain, Range pass, int64_t first_row,
                                 Prefetch prefetch, float* sums) const {
    Tile<Bf16Decoder, kRows, kPanels> tile;
    tile.LoadSums(sums, kGroupRows);
    tile.Add(
        product_.x + first_row * product_.x_stride + pass.first * kStripWords, product_.x_stride,
        [&](int p) { return reinterpret_cast<const std::byte*>(plain + p * kPassFloats); },
        pass.count * kStripLines, prefetch);
    tile.StoreSums(sums, kGroupRows);
  }

  const Product& product_;
  const MatmulTask& task_;
  int64_t strips_;                         // The number of strips in a panel.
  const std::byte* slices_[kGroupPanels];  // Where each panel's slices start.
};

inline void MultiplyStrips(const Product& product, const MatmulTask& task) {
  const StripMatmul weights(product, task);
  ForEachTile<StripMatmul::kMaxRows>(task.rows, [&](Range tile, int64_t /*index*/) {
    if (tile.count > kMaxDecodingRows) return weights.MultiplyMany(tile);
    WithConstantRows<kMaxDecodingRows>(
        tile.count, [&]<int kRows>() { weights.MultiplyFew<kRows>(tile.first); });
  });
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
