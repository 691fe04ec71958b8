// The matmul for integer codes, generic over the decoders of block_decoders.h. It walks a task's
// panels side by side, one run of kRunValues columns at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/block_decoders.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/integer_tile.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/tile.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

inline constexpr int kMaxIntegerRows = 256;  // The most rows that share one decoding of a run.
inline constexpr int kIntegerTileRows = 4;
// A tile's dots fill half the registers.
inline constexpr int kIntegerTileVectors = kRegisters / 8;
inline constexpr int kGroupVectors = kGroupRows / kLanes;

// Multiplies many rows with a task's decoded runs. The runs are collected into passes of a few, so
// that a pass stays in the L1 cache while all rows use it, and so do a tile's sums during the pass.
template <typename Form>
class DecodedPasses {
 public:
  DecodedPasses(const Product& product, const MatmulTask& task, Range rows)
      : product_(product), task_(task), rows_(rows) {}

  // Where to decode the next run: one DecodedRun for each vector of the task. Call Commit after.
  DecodedRun<Form>* Next() { return runs_[pass_.count]; }

  [[gnu::noinline]] void Commit() {
    ++pass_.count;
    // With few rows, all sums fit in L1 anyway, and short passes load the memory more evenly.
    if (pass_.count < (rows_.count > 32 ? kMaxRuns : 2) && !is_last()) return;
    const int64_t whole = rows_.count / kIntegerTileRows * kIntegerTileRows;
    AddPass<kIntegerTileRows>({0, whole});
    if (whole < rows_.count) {
      WithConstantRows<kIntegerTileRows - 1>(rows_.count - whole,
                                             [&]<int kRows>() { AddPass<kRows>({whole, kRows}); });
    }
    pass_ = {pass_.end(), 0};
  }

 private:
  static constexpr int kMaxRuns = 4;
  static constexpr int kRunFloats = IntegerRun<Form>::kFloats;
  // With two parts, a tile holds the totals of the first beside the dots of the second.
  static constexpr int kTileVectors = std::max(2, kIntegerTileVectors / Form::kParts);

  bool is_last() const { return pass_.end() * kRunValues == product_.layout.width; }

  template <int kRows>
  void AddPass(Range some) {
    ForEachPanelTile<kGroupPanels>(
        task_.panel_count, [&]<int kPanels>(int first) { AddPassOf<kRows, kPanels>(some, first); });
  }

  template <int kRows, int kPanels>
  [[gnu::noinline]] void AddPassOf(Range some, int first_panel) {
    const bool is_first = pass_.first == 0 && first_panel == 0;
    const bool is_last = this->is_last() && first_panel + kPanels == task_.panel_count;
    const int64_t stride = product_.x_stride, runs = pass_.count;
    const float* x = product_.x + (rows_.first + some.first) * stride + pass_.first * kRunFloats;
    for (int64_t first = some.first; first < some.end(); first += kRows, x += kRows * stride) {
      float* sums = sums_[first];
      if (is_first) Clear(sums, kRows * kGroupRows);
      if (is_last) PrefetchResults(product_, {rows_.first + first, kRows}, task_.outputs);
      for (int64_t run = 0; run < runs; ++run) {
        AddRun<kRows, kPanels * kPanelVectors>(runs_[run] + first_panel * kPanelVectors,
                                               x + run * kRunFloats, stride,
                                               sums + first_panel * kPanelRows);
      }
      if (is_last) FinishSums(product_, {rows_.first + first, kRows}, task_.outputs, sums);
    }
  }

  // Adds one run to a tile's sums, and prefetches that run of the next tile's rows.
  template <int kRows, int kVectors>
  [[gnu::always_inline]] static void AddRun(const DecodedRun<Form>* run, const float* x,
                                            int64_t stride, float* sums) {
    constexpr int kStep = std::min(kVectors, kTileVectors);
    REPRISE_UNROLL
    for (int r = kRows; r < 2 * kRows; ++r) {
      for (int i = 0; i < kRunFloats; i += 16) __builtin_prefetch(x + r * stride + i);
    }
#pragma GCC unroll 1
    for (const auto* end = run + kVectors; run < end; run += kStep, sums += kStep * kLanes) {
      IntegerTile<Form, kRows, kStep>(x, stride).Add([=](int v) -> const auto& { return run[v]; },
                                                     sums);
    }
  }

  const Product& product_;
  const MatmulTask& task_;
  Range rows_;
  Range pass_;  // The runs that runs_ holds.
  DecodedRun<Form> runs_[kMaxRuns][kGroupVectors];
  alignas(64) float sums_[kMaxIntegerRows][kGroupRows];
};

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
      AddPanels<kRows, kPanels>(rows, first, sums + first * kPanelRows);
    });
    FinishSums(product_, rows, task_.outputs, sums);
  }

  // Computes up to kMaxIntegerRows rows. Each run is decoded once, into memory, for all of them.
  [[gnu::noinline]] void MultiplyMany(Range rows) const {
    DecodedPasses<Form> passes(product_, task_, rows);
    ForEachRun<Decoder::kUnrollsRuns>([&](int64_t at, int run) __attribute__((always_inline)) {
      DecodedRun<Form>* decoded = passes.Next();
      for (int p = 0; p < task_.panel_count; ++p) {
        const std::byte* units = task_.panels[p] + at;
        PrefetchShare<1>(task_.panels + p, at, run);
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

  template <int kRows, int kPanels>
  [[gnu::noinline]] void AddPanels(Range rows, int first_panel, float* sums) const {
    constexpr int kTilePanels = std::clamp(kIntegerTileVectors / kPanelVectors, 1, kPanels);
    constexpr bool kOneTile = kRows < kIntegerTileRows || kRows == Decoder::kFewRows;
    const int64_t stride = product_.x_stride, row_count = kOneTile ? kRows : rows.count;
    const float* x = product_.x + rows.first * stride;
    const std::byte* panels[kPanels];
    REPRISE_UNROLL
    for (int p = 0; p < kPanels; ++p) panels[p] = task_.panels[first_panel + p];
    ForEachRun<Decoder::kUnrollsRuns && kPanels == kGroupPanels>(
        [&](int64_t at, int run) __attribute__((always_inline)) {
          PrefetchShare<kPanels>(panels, at, run);
          for (int p = 0; p < kPanels; p += kTilePanels) {
            const auto weights = [&](int v) {
              return Decoder{{panels[p + v / kPanelVectors] + at, v % kPanelVectors * kLanes, run}};
            };
            for (int64_t r = 0; r < row_count; r += kRows) {
              IntegerTile<Form, kRows, kTilePanels * kPanelVectors>(x + r * stride, stride)
                  .Add(weights, sums + r * kGroupRows + p * kPanelRows);
            }
          }
          x += IntegerRun<Form>::kFloats;
        });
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

  // Prefetches a run's share of the blocks after those at offset `at`. The panels take turns line
  // by line, because memory serves four streams in bursts about a sixth slower.
  template <int kPanels>
  [[gnu::always_inline]] static void PrefetchShare(const std::byte* const* panels, int64_t at,
                                                   int run) {
    constexpr int64_t kAhead = RoundUp(kStreamAheadBytes / kGroupPanels, kStepBytes);
    REPRISE_UNROLL
    for (int line = 0; line < kStepBytes / kRuns; line += 64) {
      REPRISE_UNROLL
      for (int p = 0; p < kPanels; ++p)
        __builtin_prefetch(panels[p] + at + kAhead + run * kStepBytes / kRuns + line);
    }
  }

  const Product& product_;
  const MatmulTask& task_;
  int64_t panel_bytes_;
};

template <typename Decoder>
void MultiplyIntegers(const Product& product, const MatmulTask& task) {
  const IntegerMatmul<Decoder> weights(product, task);
  if (task.rows.count > Decoder::kFewRows) {
    return ForEachTile<kMaxIntegerRows>(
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
