// The sums of one group of outputs with quantised weights, written once over the block decoders.
// The group's panels are walked side by side, a run at a time, and each run is decoded once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/block_decoders.h"
#include "kernels/cpu/integer_tile.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/tile.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// The sums of this many rows stay in the first-level cache, beside a run of each.
inline constexpr int kMaxIntegerRows = 64;
inline constexpr int kGroupVectors = kGroupRows / kLanes;
inline constexpr int kRunFloats = sizeof(IntegerRun) / sizeof(float);

// Adds one run of a whole group to the sums of `rows` rows, kRows at a time.
template <typename Run, int kRows = 4>
[[gnu::noinline]] void AddRunToRows(const Run* weights, const float* x, int64_t x_stride,
                                    int64_t rows, float* sums) {
  constexpr int kVectors = kRegisters / 8 / Run::kDigits;  // Dots fill half the registers.
  for (; rows >= kRows; rows -= kRows, x += kRows * x_stride, sums += kRows * kGroupRows) {
    for (int v = 0; v < kGroupVectors; v += kVectors) {
      // Makes the compiler load operands where they are used. To hold them would spill the dots.
      asm volatile("" ::: "memory");
      IntegerTile<Run, kRows, kVectors>(weights + v, x, x_stride).AddTo(sums + v * kLanes);
    }
  }
  if constexpr (kRows > 1) {
    if (rows > 0) AddRunToRows<Run, kRows - 1>(weights, x, x_stride, rows, sums);
  }
}

template <typename Decoder>
class IntegerGroup {
 public:
  IntegerGroup(const Product& product, int64_t group)
      : panel_bytes_(product.layout.width / Block::kValues * kStepBytes) {
    // A group that reaches past the matrix takes the last panel again, and those sums go unused.
    for (int p = 0; p < kGroupPanels; ++p) {
      panels_[p] = product.weight +
                   std::min(group * kGroupPanels + p, product.layout.panels() - 1) * panel_bytes_;
    }
  }

  // Adds to `sums`, [kGroupRows]. Weights go from memory straight into the products.
  [[gnu::noinline]] void AddRow(const float* x, float* sums) const {
    for (int64_t at = 0; at < panel_bytes_; at += kStepBytes, x += kRuns * kRunFloats) {
      REPRISE_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        for (int p = 0; p < kGroupPanels; ++p) {
          Fetch(p, at, run);
          REPRISE_UNROLL
          for (int first = 0; first < kPanelRows; first += kLanes) {
            asm volatile("" ::: "memory");  // As above.
            const Run weights = Decoder::Decode({panels_[p] + at, first}, run);
            IntegerTile<Run, 1, 1>(&weights, x + run * kRunFloats, 0)
                .AddTo(sums + p * kPanelRows + first);
          }
        }
      }
    }
  }

  // Adds to `sums`, [rows, kGroupRows]. A run is unpacked into the cache, and every row meets it.
  [[gnu::noinline]] void AddRows(const float* x, int64_t x_stride, int64_t rows,
                                 float* sums) const {
    Run weights[kGroupVectors];
    for (int64_t at = 0; at < panel_bytes_; at += kStepBytes) {
      REPRISE_UNROLL
      for (int run = 0; run < kRuns; ++run, x += kRunFloats) {
        for (int p = 0; p < kGroupPanels; ++p) {
          Fetch(p, at, run);
          REPRISE_UNROLL
          for (int v = 0; v < kPanelVectors; ++v) {
            weights[p * kPanelVectors + v] = Decoder::Decode({panels_[p] + at, v * kLanes}, run);
          }
        }
        AddRunToRows(weights, x, x_stride, rows, sums);
      }
    }
  }

 private:
  using Block = typename Decoder::Block;
  using Run = typename Decoder::Run;
  static constexpr int kRuns = Block::kValues / kRunValues;
  static constexpr int64_t kStepBytes = kPanelRows * sizeof(Block);

  // Asks for a run's share of a later block. Past a panel's end comes its twin in the next group.
  [[gnu::always_inline]] void Fetch(int panel, int64_t at, int run) const {
    at += RoundUp(1024, kStepBytes);
    if (at >= panel_bytes_) at += (kGroupPanels - 1) * panel_bytes_;
    REPRISE_UNROLL
    for (int line = 0; line < kStepBytes / kRuns; line += 64) {
      __builtin_prefetch(panels_[panel] + at + run * kStepBytes / kRuns + line);
    }
  }

  int64_t panel_bytes_;
  const std::byte* panels_[kGroupPanels];
};

}  // namespace reprise::cpu::REPRISE_CPU_PATH
