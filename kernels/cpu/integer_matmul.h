// The matmul for integer codes, generic over the decoders of block_decoders.h. It walks a task's
// panels side by side, one run of kRunValues columns at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/block_decoders.h"
#include "kernels/cpu/decoded_passes.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/integer_tile.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/tile.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

template <typename Decoder>
class IntegerMatmul {
 public:
  IntegerMatmul(const Product& product, const MatmulTask& task)
      : product_(product),
        task_(task),
        panel_bytes_(product.layout.width / Block::kValues * kStepBytes) {}

  // Computes `rows`, which make whole tiles of kRows. Weights are decoded in registers and used at
  // once.
  template <int kRows>
  void MultiplyFew(Range rows) const {
    alignas(64) float sums[Decoder::kFewRows * kGroupRows];
    Clear(sums, rows.count * kGroupRows);
    ForEachPanelTile<kGroupPanels>(task_.panel_count, [&]<int kPanels>(int first) {
      if constexpr (kRows == 1 && kIsAvx512) {
        AddPanelsToLoneRow<kPanels>(rows.first, first, sums + first * kPanelRows);
      } else {
        AddPanels<kRows, kPanels>(rows, first, sums + first * kPanelRows);
      }
    });
    FinishSums(product_, rows, task_.outputs, sums);
  }

  // Computes up to kMaxDecodedRows rows. Each run is decoded once, into memory, for all of them.
  [[gnu::noinline]] void MultiplyMany(Range rows) const {
    DecodedPasses<Form> passes(product_, task_, rows, kRunBytes, kAheadBytes);
    ForEachRun<Decoder::kUnrollsRuns>([&](int64_t at, int run) __attribute__((always_inline)) {
      DecodedRun<Form>* decoded = passes.Next();
      for (int p = 0; p < task_.panel_count; ++p) {
        const std::byte* units = task_.panels[p] + at;
        REPRISE_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) (decoded++)->Set(Decoder{{units, v * kLanes, run}});
      }
      passes.Commit();
    });
  }

 private:
  using Block = typename Decoder::Block;
  using Form = typename Decoder::Form;
  static constexpr int kRuns = Block::kValues / kRunValues;
  static constexpr int64_t kStepBytes = kPanelRows * sizeof(Block);
  // A run's share of one panel.
  static constexpr int64_t kRunBytes = kStepBytes / kRuns;
  static constexpr int kRunLines = CeilDiv(kRunBytes, 64);
  // Whole blocks, because a run may need any part of its block.
  static constexpr int64_t kAheadBytes = RoundUp(kStreamAheadBytes / kGroupPanels, kStepBytes);

  template <int kRows, int kPanels>
  [[gnu::noinline]] void AddPanels(Range rows, int first_panel, float* sums) const {
    // With two parts, a tile holds the totals of the first beside the dots of the second. Up to two
    // rows leave room for that.
    constexpr int kVectors = kIntegerTileVectors / (kRows > 2 ? Form::kParts : 1);
    constexpr int kTilePanels = std::clamp(kVectors / kPanelVectors, 1, kPanels);
    constexpr bool kOneTile = kRows < kIntegerTileRows || kRows == Decoder::kFewRows;
    // On Zen 5, 8 to 16 rows gain 2 to 8% from prefetching twice as far.
    constexpr int64_t kAhead = kIsAvx512 && !kOneTile ? 2 * kAheadBytes : kAheadBytes;
    const int64_t stride = product_.x_stride, row_count = kOneTile ? kRows : rows.count;
    const float* x = product_.x + rows.first * stride;
    const std::byte* panels[kPanels];
    REPRISE_UNROLL
    for (int p = 0; p < kPanels; ++p) panels[p] = task_.panels[first_panel + p];
    // With many threads, one row often takes a single panel. Several rows rarely do, so their loop
    // is not worth unrolling.
    ForEachRun<Decoder::kUnrollsRuns && (kPanels == kGroupPanels || kRows == 1)>(
        [&](int64_t at, int run) __attribute__((always_inline)) {
          REPRISE_UNROLL
          for (int line = 0; line < kRunLines * kPanels; line += kPanels)
            PrefetchLines<kPanels>(panels, at + kAhead + run * kRunBytes, line, line + kPanels);
          for (int p = 0; p < kPanels; p += kTilePanels) {
            for (int64_t r = 0; r < row_count; r += kRows) {
              IntegerTile<Form, kRows, kTilePanels * kPanelVectors>(x + r * stride, stride)
                  .Add(DecodersOf(panels + p, at, run),
                       SumsInMemory{sums + r * kGroupRows + p * kPanelRows});
            }
          }
          x += IntegerRun<Form>::kFloats;
        });
  }

  // AddPanels for one row, with the prefetches spread between the dot products. With AVX-512, that
  // is up to a tenth faster than bursts. With AVX2, Q4_K and Q6_K are a tenth slower that way.
  template <int kPanels>
  [[gnu::noinline]] void AddPanelsToLoneRow(int64_t row, int first_panel, float* sums) const {
    constexpr int kLines = kRunLines * kPanels;
    const float* x = product_.x + row * product_.x_stride;
    const int64_t ahead =
        task_.in_long_stream ? RoundUp(kLongStreamAheadBytes, kStepBytes) : kAheadBytes;
    const std::byte* panels[kPanels];
    REPRISE_UNROLL
    for (int p = 0; p < kPanels; ++p) panels[p] = task_.panels[first_panel + p];
    ForEachRun<Decoder::kUnrollsRuns>([&](int64_t at, int run) __attribute__((always_inline)) {
      const auto prefetch = [&](int word) __attribute__((always_inline)) {
        const int64_t here = at + run * kRunBytes;
        const int first = word * kLines / Form::kWords, end = (word + 1) * kLines / Form::kWords;
        PrefetchLines<kPanels>(panels, here + ahead, first, end);
        if constexpr (Decoder::kPrefetchesTwice)
          PrefetchLines<kPanels>(panels, here + ahead / 2, first, end);
        asm volatile("" ::: "memory");  // Keeps the compiler from gathering the prefetches.
      };
      IntegerTile<Form, 1, kPanels * kPanelVectors>(x, 0).Add(DecodersOf(panels, at, run),
                                                              SumsInMemory{sums}, prefetch);
      x += IntegerRun<Form>::kFloats;
    });
  }

  // Returns a function that gives the decoder of each vector of `panels`.
  [[gnu::always_inline]] static auto DecodersOf(const std::byte* const* panels, int64_t at,
                                                int run) {
    return [=](int v) {
      return Decoder{{panels[v / kPanelVectors] + at, v % kPanelVectors * kLanes, run}};
    };
  }

  // Calls visit(byte offset of the blocks in a panel, index of the run within a block).
  template <bool kUnrolled, typename Visit>
  [[gnu::always_inline]] void ForEachRun(Visit visit) const {
    for (int64_t at = 0; at < panel_bytes_; at += kStepBytes) {
      if constexpr (kUnrolled) {
        REPRISE_UNROLL
        for (int run = 0; run < kRuns; ++run) visit(at, run);
      } else {
#pragma GCC unroll 1
        for (int run = 0; run < kRuns; ++run) visit(at, run);
      }
    }
  }

  // Prefetches the cache lines in [first, end), counted from offset `at` of the panels. The panels
  // take turns in that count, because memory serves four streams in bursts about a sixth slower.
  template <int kPanels>
  [[gnu::always_inline]] static void PrefetchLines(const std::byte* const* panels, int64_t at,
                                                   int first, int end) {
    REPRISE_UNROLL
    for (int line = first; line < end; ++line)
      __builtin_prefetch(panels[line % kPanels] + at + line / kPanels * 64);
  }

  const Product& product_;
  const MatmulTask& task_;
  int64_t panel_bytes_;
};

template <typename Decoder>
void MultiplyIntegers(const Product& product, const MatmulTask& task) {
  const IntegerMatmul<Decoder> weights(product, task);
  if (task.rows.count > Decoder::kFewRows) {
    return ForEachTile<kMaxDecodedRows>(
        task.rows, [&](Range tile, int64_t /*index*/) { weights.MultiplyMany(tile); });
  }
  const Range whole = {task.rows.first, task.rows.count / kIntegerTileRows * kIntegerTileRows};
  if (whole.count > 0) weights.template MultiplyFew<kIntegerTileRows>(whole);
  if (whole.count == task.rows.count) return;
  WithConstantRows<kIntegerTileRows - 1>(task.rows.count - whole.count, [&]<int kRows>() {
    weights.template MultiplyFew<kRows>({whole.end(), kRows});
  });
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
