// The matmul for integer codes, generic over the decoders of block_decoders.h. One call
// computes one group of outputs. It walks the group's panels side by side, one run of kRunValues
// columns at a time.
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

// Multiplies many rows with a group's decoded runs. The runs are collected into passes of a few, so
// that a pass stays in the L1 cache while all rows use it, and so do a tile's sums during the pass.
template <typename Form>
class DecodedPasses {
 public:
  DecodedPasses(const Product& product, Range rows, int64_t group)
      : product_(product), rows_(rows), group_(group) {}

  // Where to decode the next run: one DecodedRun for each vector of the group. Call Commit after.
  DecodedRun<Form>* Next() { return runs_[pass_.count]; }

  [[gnu::noinline]] void Commit() {
    ++pass_.count;
    // With few rows, all sums fit in L1 anyway, and passes of one run load the memory more evenly.
    if (rows_.count > 32 && pass_.count < kMaxRuns && !is_last()) return;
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

  bool is_last() const { return pass_.end() * kRunValues == product_.layout.width; }

  template <int kRows>
  [[gnu::noinline]] void AddPass(Range some) {
    const bool is_first = pass_.first == 0, is_last = this->is_last();
    const int64_t stride = product_.x_stride, runs = pass_.count;
    const float* x = product_.x + (rows_.first + some.first) * stride + pass_.first * kRunFloats;
    for (int64_t first = some.first; first < some.end(); first += kRows, x += kRows * stride) {
      float* sums = sums_[first];
      if (is_first) Clear(sums, kRows * kGroupRows);
      if (is_last) PrefetchResults(product_, {rows_.first + first, kRows}, group_);
      for (int64_t run = 0; run < runs; ++run) {
        AddRun<kRows>(runs_[run], x + run * kRunFloats, stride, sums);
      }
      if (is_last) FinishGroup(product_, {rows_.first + first, kRows}, group_, sums);
    }
  }

  // Adds one run to a tile's sums, and prefetches that run of the next tile's rows.
  template <int kRows>
  [[gnu::always_inline]] static void AddRun(const DecodedRun<Form>* run, const float* x,
                                            int64_t stride, float* sums) {
    REPRISE_UNROLL
    for (int r = kRows; r < 2 * kRows; ++r) {
      for (int i = 0; i < kRunFloats; i += 16) __builtin_prefetch(x + r * stride + i);
    }
    for (const auto* end = run + kGroupVectors; run < end;
         run += kIntegerTileVectors, sums += kIntegerTileVectors * kLanes) {
      IntegerTile<Form, kRows, kIntegerTileVectors>(x, stride).Add(
          [=](int v) -> const auto& { return run[v]; }, sums);
    }
  }

  const Product& product_;
  Range rows_;
  int64_t group_;
  Range pass_;  // The runs that runs_ holds.
  DecodedRun<Form> runs_[kMaxRuns][kGroupVectors];
  alignas(64) float sums_[kMaxIntegerRows][kGroupRows];
};

template <typename Decoder>
class IntegerGroup {
 public:
  IntegerGroup(const Product& product, int64_t group)
      : product_(product),
        group_(group),
        panel_bytes_(product.layout.width / Block::kValues * kStepBytes) {
    for (int p = 0; p < kGroupPanels; ++p) {
      panels_[p] = product.weight + product.layout.PanelIndex(group, p) * panel_bytes_;
    }
  }

  // Computes one tile of rows. Weights are decoded in registers and used at once.
  template <int kRows>
  [[gnu::noinline]] void MultiplyFew(int64_t first_row) const {
    alignas(64) float sums[kRows * kGroupRows];
    Clear(sums, kRows * kGroupRows);
    const int64_t stride = product_.x_stride;
    const float* x = product_.x + first_row * stride;
    ForEachRun([&](int64_t at, int run) __attribute__((always_inline)) {
      for (int p = 0; p < kGroupPanels; p += kTilePanels) {
        const std::byte* units[kTilePanels];
        REPRISE_UNROLL
        for (int i = 0; i < kTilePanels; ++i) units[i] = Fetch(p + i, at, run);
        const auto weights = [=](int v) {
          return Decoder{{units[v / kPanelVectors], v % kPanelVectors * kLanes, run}};
        };
        IntegerTile<Form, kRows, kTilePanels * kPanelVectors>(x, stride).Add(weights,
                                                                             sums + p * kPanelRows);
      }
      x += IntegerRun<Form>::kFloats;
    });
    FinishGroup(product_, {first_row, kRows}, group_, sums);
  }

  // Computes up to kMaxIntegerRows rows. Each run is decoded once, into memory, for all of them.
  [[gnu::noinline]] void MultiplyMany(Range rows) const {
    DecodedPasses<Form> passes(product_, rows, group_);
    ForEachRun([&](int64_t at, int run) __attribute__((always_inline)) {
      DecodedRun<Form>* decoded = passes.Next();
      for (int p = 0; p < kGroupPanels; ++p) {
        const std::byte* units = Fetch(p, at, run);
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
  static constexpr int kTilePanels = std::max(1, kIntegerTileVectors / kPanelVectors);
  static constexpr int64_t kStepBytes = kPanelRows * sizeof(Block);

  // Calls visit(byte offset of the blocks in a panel, index of the run within a block).
  template <typename Visit>
  [[gnu::always_inline]] void ForEachRun(Visit visit) const {
    for (int64_t at = 0; at < panel_bytes_; at += kStepBytes) {
      if constexpr (Decoder::kUnrollsRuns) {
        REPRISE_UNROLL
        for (int run = 0; run < kRuns; ++run) visit(at, run);
      } else {
#pragma GCC unroll 1
        for (int run = 0; run < kRuns; ++run) visit(at, run);
      }
    }
  }

  // Returns a panel's blocks at offset `at`, and prefetches this run's share of later blocks.
  [[gnu::always_inline]] const std::byte* Fetch(int panel, int64_t at, int run) const {
    constexpr int64_t kAhead = RoundUp(kStreamAheadBytes / kGroupPanels, kStepBytes);
    const std::byte* units = panels_[panel] + at;
    REPRISE_UNROLL
    for (int line = 0; line < kStepBytes / kRuns; line += 64) {
      __builtin_prefetch(units + kAhead + run * kStepBytes / kRuns + line);
    }
    return units;
  }

  const Product& product_;
  int64_t group_;
  int64_t panel_bytes_;
  const std::byte* panels_[kGroupPanels];
};

template <typename Decoder>
void MultiplyIntegers(const Product& product, Range rows, int64_t group) {
  const IntegerGroup<Decoder> weights(product, group);
  if (rows.count > Decoder::kFewRows) {
    return ForEachTile<kMaxIntegerRows>(
        rows, [&](Range tile, int64_t /*index*/) { weights.MultiplyMany(tile); });
  }
  ForEachTile<kIntegerTileRows>(rows, [&](Range tile, int64_t /*index*/) {
    WithConstantRows<kIntegerTileRows>(
        tile.count, [&]<int kRows>() { weights.template MultiplyFew<kRows>(tile.first); });
  });
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
