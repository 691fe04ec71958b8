// Decompresses BF16 weights that are packed as in strips.h into the lines of a plain panel, so that
// each sum adds the same terms in the same order as without compression.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/float_decoders.h"
#include "kernels/cpu/strips.h"
#include "kernels/cpu/tile.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// The 32-bit words of a prepared row that half a slice, and one strip, multiply.
inline constexpr int kHalfSliceWords = Slice::kLines / 2 * Bf16Decoder::kTerms;
inline constexpr int kStripWords = kStripSlices * 2 * kHalfSliceWords;

// One strip of one panel.
struct Strip {
  using Lines = std::array<std::array<Vec, kPanelVectors>, 2>;

  // Decompresses one half of a slice into two plain lines.
  template <bool kMaySpill>
  [[gnu::always_inline]] Lines Unpack(int index, int half) const {
    Lines lines;
    REPRISE_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      const auto [first, second] = UnpackVector<kMaySpill>(index, half, v);
      lines[0][v] = first;
      lines[1][v] = second;
    }
    return lines;
  }

  // The same into memory, a vector at a time, which needs fewer registers.
  template <bool kMaySpill>
  [[gnu::always_inline]] void UnpackTo(int index, int half, float* lines) const {
    REPRISE_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      // Keeps the compiler from starting on the next vector, or holding the table in a register.
      asm volatile("" ::: "memory");
      const auto [first, second] = UnpackVector<kMaySpill>(index, half, v);
      Store(first, lines + v * kLanes);
      Store(second, lines + kPanelRows + v * kLanes);
    }
  }

  // Vector `v` of both lines.
  template <bool kMaySpill>
  [[gnu::always_inline]] std::array<Vec, 2> UnpackVector(int index, int half, int v) const {
    const Slice& slice = slices[index];
    const auto vector_of = [v](const Slice::Line& line) {
      return reinterpret_cast<Ints>(Load(&line[v * sizeof(Vec)]));
    };
    const auto nibbles_of = [&](const Slice::Line& line) {
      return vector_of(line) >> 4 * half & 0x0f0f0f0f;
    };
    const Ints nibbles = nibbles_of(slice.nibbles), low = vector_of(slice.low[half]);
    const Ints high = kMaySpill && table->spills()
                          ? nibbles_of(table->spill()[index]) << 4 | nibbles
                          : LookUpBytes(LoadTable(table), nibbles);
    return {InterleaveFirstBytes(low, high), InterleaveLastBytes(low, high)};
  }

  const StripTable* table;
  const Slice* slices;
};

// Calls visit.template operator()<kMaySpill>(strips) with strip `index` of each of kPanels panels.
// kMaySpill is true only if one of them spills, so the usual case has no test in its loop.
template <int kPanels, typename Visit>
[[gnu::always_inline]] inline void WithStrips(const std::byte* const* panels, int64_t table_bytes,
                                              int64_t index, const Visit& visit) {
  Strip strips[kPanels];
  bool spills = false;
  REPRISE_UNROLL
  for (int p = 0; p < kPanels; ++p) {
    strips[p] = {reinterpret_cast<const StripTable*>(panels[p]) + index,
                 reinterpret_cast<const Slice*>(panels[p] + table_bytes) + index * kStripSlices};
    spills |= strips[p].table->spills();
  }
  if (spills) [[unlikely]] {
    visit.template operator()<true>(strips);
  } else {
    visit.template operator()<false>(strips);
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
