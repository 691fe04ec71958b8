// The inner loop of every float matmul, attention's included. A tile is a few rows of activations
// against a few panels of weights, with all their sums in registers. Each sum adds its terms in
// order, whatever the shape of the tile.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

inline constexpr int kPanelVectors = kPanelRows / kLanes;

// Whether the sums, the weights that rows share, an activation and a constant fit in registers.
constexpr bool FitsRegisters(int rows, int panels) {
  const int vectors = panels * kPanelVectors;
  return rows * vectors + (rows > 1 ? vectors : 1) + 2 <= kRegisters;
}

inline constexpr int kMaxTileRows = FitsRegisters(6, 1) ? 6 : 2;

// A tile's prefetch distance, summed over its panels.
inline constexpr int64_t kStreamAheadBytes = 4096;
// The same for a task of one row that is MatmulTask::in_long_stream.
inline constexpr int64_t kLongStreamAheadBytes = 8192;

// What a tile prefetches: at unit u, the address `offset + u * advance` bytes into each panel.
struct Prefetch {
  int64_t offset = 0;
  int64_t advance = 0;
  const std::byte* const* panels = nullptr;  // If null, the tile's own.
};

// A tile of few rows takes several panels, to hide the latency of additions and of memory.
constexpr int PanelsFor(int rows) {
  return FitsRegisters(rows, 4) ? 4 : FitsRegisters(rows, 2) ? 2 : 1;
}

// A tile that decodes its weights in registers has only half of them for its sums.
inline constexpr int kDecodingTileSums = kRegisters / 2 / kPanelVectors;  // In rows times panels.
inline constexpr int kMaxDecodingRows = std::min(kDecodingTileSums, 8);
constexpr int DecodingPanelsFor(int rows) {
  return std::min<int>(kGroupPanels, std::bit_floor<unsigned>(kDecodingTileSums / rows));
}

struct Unscaled {
  [[gnu::always_inline]] Vec operator()(Vec weights, int /*vector*/, int64_t /*unit*/) const {
    return weights;
  }
};

template <typename Decoder, int kRows, int kPanelCount = PanelsFor(kRows)>
class Tile {
 public:
  static constexpr int kPanels = kPanelCount;
  static constexpr int64_t kStepBytes = kPanelRows * Decoder::kUnit.bytes;

  // Adds the products of `units` units. panel_at(p) gives the address of panel p, and
  // scaled(weights, v, u) may scale the tile's vector v of unit u after it is decoded.
  template <typename PanelAt, typename Scaled = Unscaled>
  [[gnu::always_inline]] void Add(const float* x, int64_t x_stride, PanelAt panel_at, int64_t units,
                                  Prefetch prefetch, Scaled scaled = {}) {
    const std::byte *panels[kPanels], *prefetched[kPanels];
    REPRISE_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      panels[p] = panel_at(p);
      prefetched[p] = prefetch.panels != nullptr ? prefetch.panels[p] : panels[p];
    }
    int64_t ahead = prefetch.offset;
    for (int64_t at = 0, unit = 0; at < units * kStepBytes;
         at += kStepBytes, ++unit, ahead += prefetch.advance) {
      REPRISE_UNROLL
      for (int p = 0; p < kPanels; ++p) __builtin_prefetch(prefetched[p] + ahead);
      REPRISE_UNROLL
      for (int term = 0; term < Decoder::kTerms; ++term) {
        AddTerm(x++, x_stride, panels, at, term, unit, scaled);
      }
    }
  }

  // Adds the products of one unit of one panel, which is already in registers.
  [[gnu::always_inline]] void AddUnit(const float* x, int64_t x_stride, int panel,
                                      const std::array<Vec, kPanelVectors>& unit) {
    REPRISE_UNROLL
    for (int term = 0; term < Decoder::kTerms; ++term) {
      Vec weights[kPanelVectors];
      REPRISE_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) weights[v] = Decoder::Decode(unit[v], term);
      Accumulate(x + term, x_stride, weights, panel * kPanelVectors);
    }
  }

  // The same for one unit of every panel. unit_of(p) gives that of panel p.
  template <typename UnitAt>
  [[gnu::always_inline]] void AddUnits(const float* x, int64_t x_stride, UnitAt unit_of) {
    REPRISE_UNROLL
    for (int term = 0; term < Decoder::kTerms; ++term) {
      Vec weights[kVectors];
      REPRISE_UNROLL
      for (int v = 0; v < kVectors; ++v)
        weights[v] = Decoder::Decode(unit_of(v / kPanelVectors)[v % kPanelVectors], term);
      const float* row = x + term;
      REPRISE_UNROLL
      for (int r = 0; r < kRows; ++r, row += x_stride) {
        // Makes the compiler step one pointer through the rows. It would otherwise keep an offset
        // for each, and run out of registers.
        asm volatile("" : "+r"(row));
        AccumulateRow(r, *row, weights, 0);
      }
    }
  }

  // Load and store the tile's kPanels * kPanelRows sums of each row.
  [[gnu::always_inline]] void LoadSums(const float* from, int64_t stride) {
    ForEachSum([&](int r, int v) { sums_[r][v] = Load(from + r * stride + v * kLanes); });
  }
  [[gnu::always_inline]] void StoreSums(float* to, int64_t stride) const {
    ForEachSum([&](int r, int v) { Store(sums_[r][v], to + r * stride + v * kLanes); });
  }
  // Adds the sums to those at `to`. scales[p] has an FP32 factor for each row of panel p.
  [[gnu::always_inline]] void AddSumsTo(const std::byte* const* scales, float* to,
                                        int64_t stride) const {
    ForEachSum([&](int r, int v) {
      const Vec scale = Load(scales[v / kPanelVectors] + v % kPanelVectors * sizeof(Vec));
      float* at = to + r * stride + v * kLanes;
      Store(MulAdd(sums_[r][v], scale, Load(at)), at);
    });
  }

 private:
  static constexpr int kVectors = kPanels * kPanelVectors;

  template <typename Visit>
  [[gnu::always_inline]] static void ForEachSum(Visit visit) {
    REPRISE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      REPRISE_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(r, v);
    }
  }

  template <typename Scaled>
  [[gnu::always_inline]] void AddTerm(const float* x, int64_t x_stride,
                                      const std::byte* const* panels, int64_t at, int term,
                                      int64_t unit, Scaled scaled) {
    // Makes the compiler reload a unit for each term. Keeping it in a register would spill a sum.
    asm volatile("" ::: "memory");
    Vec weights[kVectors];
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t lanes = v % kPanelVectors * kLanes * Decoder::kUnit.bytes;
      weights[v] = scaled(Decoder::Decode(panels[v / kPanelVectors] + at + lanes, term), v, unit);
    }
    Accumulate(x, x_stride, weights, 0);
  }

  template <int kCount>
  [[gnu::always_inline]] void Accumulate(const float* x, int64_t x_stride,
                                         const Vec (&weights)[kCount], int first) {
    REPRISE_UNROLL
    for (int r = 0; r < kRows; ++r) AccumulateRow(r, x[r * x_stride], weights, first);
  }

  template <int kCount>
  [[gnu::always_inline]] void AccumulateRow(int r, float word, const Vec (&weights)[kCount],
                                            int first) {
    const Vec activation = Splat(word);
    REPRISE_UNROLL
    for (int v = 0; v < kCount; ++v) {
      Vec& sum = sums_[r][first + v];
      sum = Decoder::Activations::Accumulate(weights[v], activation, sum);
    }
  }

  Vec sums_[kRows][kVectors] = {};
};

// Turns a row count from 1 to kRows into a constant: calls visit.template operator()<rows>().
template <int kRows = kMaxTileRows, typename Visit>
void WithConstantRows(int64_t rows, Visit visit) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return WithConstantRows<kRows - 1>(rows, visit);
  }
  visit.template operator()<kRows>();
}

// Covers `panels` panels with tiles of kPanels, and any that are left with tiles of one. Calls
// visit.template operator()<the tile's panels>(its first panel).
template <int kPanels, typename Visit>
[[gnu::always_inline]] inline void ForEachPanelTile(int panels, Visit visit) {
  int first = 0;
  if constexpr (kPanels > 1) {
    for (; first + kPanels <= panels; first += kPanels) visit.template operator()<kPanels>(first);
  }
  for (; first < panels; ++first) visit.template operator()<1>(first);
}

// Cuts `rows` into the fewest tiles, of nearly equal size, and calls visit(tile's rows, index).
template <int kMaxRows = kMaxTileRows, typename Visit>
void ForEachTile(Range rows, Visit visit) {
  const int64_t tiles = CeilDiv(rows.count, kMaxRows);
  for (int64_t index = 0, first = rows.first; index < tiles; ++index) {
    const int64_t count = CeilDiv(rows.end() - first, tiles - index);
    visit(Range{first, count}, index);
    first += count;
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
