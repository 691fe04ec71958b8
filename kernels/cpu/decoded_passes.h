// The matmul of many rows with integer codes. A task's runs are decoded once, into memory, and
// collected into passes of a few, so that a pass stays in the L1 cache while all rows use it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/integer_tile.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/tile.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

inline constexpr int kMaxDecodedRows = 256;  // The most rows that share one decoding of a run.

// A decoder's results, stored so that many rows can use them.
template <typename RunForm>
class DecodedRun {
 public:
  using Form = RunForm;

  template <typename Decoder>
  [[gnu::always_inline]] void Set(const Decoder& decoder) {
    REPRISE_UNROLL
    for (int word = 0; word < Form::kWords; ++word) codes_[word] = decoder.Codes(word);
#ifdef REPRISE_CPU_HAS_MATRIX_DOT
    REPRISE_UNROLL
    for (int word = 0; word < Form::kWords; word += 2) PairWords(codes_[word], codes_[word + 1]);
#endif
    if constexpr (Form::kHasScale) scale_ = decoder.Scale();
    if constexpr (Form::kParts == 2) factors_ = {decoder.Factors(0), decoder.Factors(1)};
    if constexpr (Form::kOffsets > 0) {
      REPRISE_UNROLL
      for (int part = 0; part < Form::kOffsets; ++part) offsets_[part] = decoder.Offset(part);
    }
  }

#ifdef REPRISE_CPU_HAS_MATRIX_DOT
  // Words `word` and `word + 1` of two outputs: the first two if `half` is 0, or else the last two.
  Ints PairedCodes(int word, int half) const { return codes_[word + half]; }
#else
  Ints Codes(int word) const { return codes_[word]; }
#endif
  Vec Scale() const { return scale_; }
  typename Form::Factor Factors(int part) const { return factors_[part]; }
  Vec Offset(int part) const { return offsets_[part]; }

 private:
  Ints codes_[Form::kWords];
  Vec scale_, offsets_[std::max(Form::kOffsets, 1)];
  std::array<typename Form::Factor, Form::kParts == 2 ? 2 : 0> factors_;
};

// Collects a task's decoded runs, and multiplies all its rows with each pass of them.
template <typename Form>
class DecodedPasses {
 public:
  // `rows` make at least one whole tile. `run_bytes` is a run's share of one panel, and
  // prefetching starts `ahead_bytes` after the pass.
  DecodedPasses(const Product& product, const MatmulTask& task, Range rows, int64_t run_bytes,
                int64_t ahead_bytes)
      : product_(product),
        task_(task),
        rows_(rows),
        run_bytes_(run_bytes),
        ahead_bytes_(ahead_bytes) {}

  // Where to decode the next run: one DecodedRun for each vector of the task. Call Commit after.
  DecodedRun<Form>* Next() { return runs_[pass_.count]; }

  [[gnu::always_inline]] void Commit() {
    ++pass_.count;
    // Long passes fetch the sums from the L2 cache less often. The sums of few rows stay in L1, and
    // short passes load the memory more evenly.
    if (pass_.count == (rows_.count > 32 ? kMaxRuns : kMaxRuns / 2) || is_last()) AddPass();
  }

 private:
  // With AVX-512, storing a tile's sums after every run holds up its dot products. So the tile is
  // narrower, and keeps its sums in registers for a whole pass. It also walks along its rows, which
  // the processor then prefetches by itself.
  static constexpr bool kKeepsSums = kIsAvx512;
  static constexpr int kMaxRuns = kKeepsSums ? 8 : 4;
  // With two parts, a tile holds the totals of the first beside the dots of the second.
  static constexpr int kTileVectors =
      kKeepsSums ? 2 : std::max(2, kIntegerTileVectors / Form::kParts);
  static constexpr int kGroupVectors = kGroupRows / kLanes;
  static constexpr int kRunFloats = IntegerRun<Form>::kFloats;

  // Prefetches a pass's worth of later blocks a share at a time, which keeps the memory bus busy
  // throughout.
  template <int kPanels>
  struct LaterBlocks {
    const std::byte* const* panels;
    int64_t at, share_bytes;

    [[gnu::always_inline]] void PrefetchShare() {
      for (int64_t line = at; line < at + share_bytes; line += 64) {
        REPRISE_UNROLL
        for (int p = 0; p < kPanels; ++p) __builtin_prefetch(panels[p] + line);
      }
      at += share_bytes;
    }
  };

  bool is_last() const { return pass_.end() * kRunValues == product_.layout.width; }

  [[gnu::noinline]] void AddPass() {
    const auto add = [&]<int kRows>(Range some) {
      ForEachPanelTile<kGroupPanels>(task_.panel_count, [&]<int kPanels>(int first_panel) {
        AddTiles<kRows, kPanels>(some, first_panel);
      });
    };
    const int64_t whole = rows_.count / kIntegerTileRows * kIntegerTileRows;
    add.template operator()<kIntegerTileRows>({0, whole});
    if (whole < rows_.count) {
      WithConstantRows<kIntegerTileRows - 1>(rows_.count - whole, [&]<int kRows>() {
        add.template operator()<kRows>({whole, kRows});
      });
    }
    pass_ = {pass_.end(), 0};
  }

  // Adds the pass to `some` of the rows, which make whole tiles of kRows.
  template <int kRows, int kPanels>
  [[gnu::noinline]] void AddTiles(Range some, int first_panel) {
    constexpr int kVectors = kPanels * kPanelVectors, kStep = std::min(kVectors, kTileVectors);
    const bool is_last = this->is_last() && first_panel + kPanels == task_.panel_count;
    const int64_t shares = some.count / kRows * (kKeepsSums ? kVectors / kStep : pass_.count);
    // Only whole tiles prefetch weights.
    LaterBlocks<kPanels> later = {
        task_.panels + first_panel, pass_.end() * run_bytes_ + ahead_bytes_,
        kRows == kIntegerTileRows ? CeilDiv(pass_.count * run_bytes_, shares) : 0};
    for (int64_t first = some.first; first < some.end(); first += kRows) {
      const Range tile = {rows_.first + first, kRows};
      if (is_last) PrefetchResultsAhead(product_, tile, rows_, task_.outputs);
      if (!kKeepsSums && pass_.first == 0 && first_panel == 0)
        Clear(sums_[first], kRows * kGroupRows);
      AddTile<kRows, kStep>(product_.x + tile.first * product_.x_stride + pass_.first * kRunFloats,
                            runs_[0] + first_panel * kPanelVectors,
                            sums_[first] + first_panel * kPanelRows, later);
      if (is_last) FinishSums(product_, tile, task_.outputs, sums_[first]);
    }
  }

  // Adds the pass to kRows rows of kPanels panels, kStep vectors at a time. `x`, `weights` and
  // `sums` are those of the first row, run and vector.
  template <int kRows, int kStep, int kPanels>
  [[gnu::always_inline]] void AddTile(const float* x, const DecodedRun<Form>* weights, float* sums,
                                      LaterBlocks<kPanels>& later) const {
    constexpr int kVectors = kPanels * kPanelVectors;
    const int64_t stride = product_.x_stride, runs = pass_.count;
    const auto add = [&](int64_t run, int vector, auto&& to) __attribute__((always_inline)) {
      const DecodedRun<Form>* step = weights + run * kGroupVectors + vector;
      IntegerTile<Form, kRows, kStep>(x + run * kRunFloats, stride)
          .Add([=](int v) -> const auto& { return step[v]; }, to);
    };
    if constexpr (kKeepsSums) {
#pragma GCC unroll 1
      for (int vector = 0; vector < kVectors; vector += kStep) {
        SumsInRegisters<kRows, kStep> kept;
        if (pass_.first > 0) kept.LoadFrom({sums + vector * kLanes});
        later.PrefetchShare();
        for (int64_t run = 0; run < runs; ++run) add(run, vector, kept);
        kept.StoreTo({sums + vector * kLanes});
      }
    } else {
      for (int64_t run = 0; run < runs; ++run) {
        later.PrefetchShare();
        REPRISE_UNROLL
        for (int r = kRows; r < 2 * kRows; ++r) {  // The next tile's rows.
          for (int i = 0; i < kRunFloats; i += 16)
            __builtin_prefetch(x + r * stride + run * kRunFloats + i);
        }
#pragma GCC unroll 1
        for (int vector = 0; vector < kVectors; vector += kStep)
          add(run, vector, SumsInMemory{sums + vector * kLanes});
      }
    }
  }

  const Product& product_;
  const MatmulTask& task_;
  Range rows_;
  int64_t run_bytes_, ahead_bytes_;
  Range pass_;  // The runs that runs_ holds.
  DecodedRun<Form> runs_[kMaxRuns][kGroupVectors];
  alignas(64) float sums_[kMaxDecodedRows][kGroupRows];
};

}  // namespace reprise::cpu::REPRISE_CPU_PATH
