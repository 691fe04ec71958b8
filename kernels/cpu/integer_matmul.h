// The inner loops of a matmul with quantised weights, written once over the block decoders.
//
// A run of weights is decoded once, and stays in registers while all the rows pass by. One row and
// many thus take the same steps, and each sum takes its runs in order.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/block_decoders.h"
#include "kernels/cpu/integer_dot.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// The sums of this many rows stay in the first-level cache, beside a run of each.
inline constexpr int kMaxIntegerRows = 64;
// How many vectors of outputs have their weights in registers at once.
inline constexpr int kHeldVectors = kRegisters / 16;

// What a run of activations adds to kLanes outputs, before its own scale.
template <typename Run>
[[gnu::always_inline]] inline Vec DotRun(const Run& weights, const IntegerRun& x) {
  constexpr int kQuads = kRunQuads / Run::kParts;
  Vec total = weights.offsets[0] * (Run::kParts == 1 ? x.sum : x.half_sums[0]);
  REPRISE_UNROLL
  for (int part = 0; part < Run::kParts; ++part) {
    if (part > 0) total = MulAdd(weights.offsets[part], Splat(x.half_sums[part]), total);
    const Ints dot =
        DotCodes<Run::kBits, kQuads>(weights.codes + part * kQuads, x.values + 4 * part * kQuads);
    total = MulAdd(ToFloats(dot), weights.scales[part], total);
  }
  return total;
}

// Walks the panels of one group side by side.
template <typename Decoder>
class IntegerGroup {
 public:
  IntegerGroup(const Product& product, int64_t group)
      : panel_bytes_(product.layout.width / Block::kValues * kStepBytes),
        weight_(product.weight + group * kGroupPanels * panel_bytes_),
        outputs_(std::min<int64_t>(kGroupRows,
                                   product.layout.panels() * kPanelRows - group * kGroupRows)),
        x_stride_(product.x_stride) {}

  // Adds to `sums`, [rows, kGroupRows], for the prepared rows from `x` on.
  [[gnu::always_inline]] void AddTo(float* sums, const float* x, int64_t rows) const {
    for (int64_t at = 0; at < panel_bytes_; at += kStepBytes) {
      // Past the end of a panel comes its twin in the next group.
      int64_t ahead = at + kAheadBytes;
      if (ahead >= panel_bytes_) ahead += (kGroupPanels - 1) * panel_bytes_;
      REPRISE_UNROLL
      for (int run = 0; run < kRuns; ++run, x += sizeof(IntegerRun) / sizeof(float)) {
        for (int64_t first = 0; first < outputs_; first += kHeldVectors * kLanes) {
          Fetch(ahead + run * kRunBytes, first);
          AddRun(at, run, first, x, rows, sums + first);
        }
      }
    }
  }

 private:
  using Block = typename Decoder::Block;
  static constexpr int kRuns = Block::kValues / kRunValues;
  static constexpr int64_t kStepBytes = kPanelRows * sizeof(Block);
  static constexpr int64_t kRunBytes = kStepBytes / kRuns;
  static constexpr int64_t kAheadBytes = RoundUp(1024, kStepBytes);

  // Outputs past the matrix take its last panel again, and their sums go unused.
  BlockLanes LanesAt(int64_t at, uint64_t output) const {
    if (kHeldVectors * kLanes > kPanelRows) output = std::min<uint64_t>(output, outputs_ - kLanes);
    return {weight_ + output / kPanelRows * panel_bytes_ + at,
            static_cast<int64_t>(output % kPanelRows)};
  }

  // Each vector asks for its share of a later run.
  [[gnu::always_inline]] void Fetch(int64_t at, int64_t first) const {
    constexpr int64_t kRowBytes = CeilDiv(kRunBytes, kPanelRows);
    REPRISE_UNROLL
    for (int v = 0; v < kHeldVectors; ++v) {
      const BlockLanes lanes = LanesAt(at, first + v * kLanes);
      REPRISE_UNROLL
      for (int line = 0; line < kLanes * kRowBytes; line += 64) {
        __builtin_prefetch(lanes.units + lanes.first_row * kRowBytes + line);
      }
    }
  }

  [[gnu::always_inline]] void AddRun(int64_t at, int run, int64_t first, const float* x,
                                     int64_t rows, float* sums) const {
    decltype(Decoder::Decode({}, 0)) weights[kHeldVectors];
    REPRISE_UNROLL
    for (int v = 0; v < kHeldVectors; ++v) {
      weights[v] = Decoder::Decode(LanesAt(at, first + v * kLanes), run);
    }
    for (int64_t r = 0; r < rows; ++r, x += x_stride_, sums += kGroupRows) {
      const auto& activations = *reinterpret_cast<const IntegerRun*>(x);
      Vec results[kHeldVectors];
      REPRISE_UNROLL
      for (int v = 0; v < kHeldVectors; ++v) {
        results[v] = MulAdd(DotRun(weights[v], activations), Splat(activations.scale),
                            Load(sums + v * kLanes));
      }
      REPRISE_UNROLL
      for (int v = 0; v < kHeldVectors; ++v) Store(results[v], sums + v * kLanes);
    }
  }

  int64_t panel_bytes_;
  const std::byte* weight_;
  int64_t outputs_;  // In whole panels.
  int64_t x_stride_;
};

}  // namespace reprise::cpu::REPRISE_CPU_PATH
