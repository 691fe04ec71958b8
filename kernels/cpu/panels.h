// The memory layout of a weight matrix for the CPU's matmul.
//
// A panel interleaves 16 rows: the first unit of each, then the second of each, and so on. A unit
// is the few consecutive values that the encoding's decoder takes at once. Every SIMD lane thus
// owns one output and walks its row in order. There is no horizontal sum, and an output is added up
// in the same order whatever else is computed with it.
//
// A quantised encoding's unit is its block, and the blocks of the 16 rows are in turn interleaved
// field by field: 16-bit fields and lone bytes whole, and the rest in words of 4 bytes.
// Blocks get no extra fields, so they take as many bytes as in a file. Some bits move within their
// block, to be decoded in fewer instructions:
// - In Q5_0 and Q5_1, the high bit of value i moves to bit i / 4 of byte i % 4, where one shift
//   brings it next to its nibble.
// - In Q3_K, each 32 codes take three words, and code i is in byte i % 4. With q = i / 4, a code
//   with q < 6 is whole, at bit 3 * (q % 2) of word q / 2. The others have their low bits at bit 6
//   of word q % 2, and their high bit at bit q of word 2.
// - In Q6_K, the scales come first, and then each 16 codes take three words. With q = i / 4, a code
//   with q < 3 is whole, in the low bits of byte i % 4 of word q. Each word's top bit pairs make up
//   the other four codes, the lowest pair first.
// - FP8's words are split in two, to suit instructions that interleave bytes. Each 16 bytes hold
//   the first two codes of four rows, and then those rows' other two.
//
// Groups of panels are dealt to the NUMA nodes in turn, and each node's panels lie together. If
// rows have scales, those follow the first node's panels, in the order of the rows.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/arithmetic.h"
#include "kernels/cpu/strips.h"
#include "kernels/encodings/encoding.h"

namespace reprise::cpu {

inline constexpr int kPanelRows = 16;
// A group is the most panels that one call of a matmul kernel covers.
inline constexpr int kGroupPanels = 4;
inline constexpr int kGroupRows = kGroupPanels * kPanelRows;

// Where the fields of a Q6_K block lie once they have moved.
inline constexpr int kQ6ScaleUnitAt = 0, kQ6ScaleUnitsAt = 2, kQ6CodesAt = 18;

struct Unit {
  int values;
  int bytes;
};

constexpr Unit UnitOf(Encoding encoding) {
  switch (encoding) {
    case Encoding::kF32:
      return {1, 4};
    case Encoding::kF16:
      return {1, 2};
    case Encoding::kBf16:
      return {2, 4};  // The pair that a BF16 dot product takes.
    default:
      return {BlockValues(encoding), BlockBytes(encoding)};
  }
}

// The shape of a packed matrix. The last unit of a row, and the last panel, are padded with zeros.
struct PanelLayout {
  Encoding encoding = Encoding::kF32;
  int64_t rows = 0;
  int64_t width = 0;
  // Whether BF16 weights are compressed as in strips.h. A panel is then the tables of its strips,
  // followed, from the next cache line, by their slices.
  bool in_strips = false;
  int nodes = 1;
  int64_t node_stride = 0;  // The bytes from one node's part of the matrix to the next node's.

  constexpr int64_t units() const { return CeilDiv(width, UnitOf(encoding).values); }
  constexpr int64_t panels() const { return CeilDiv(rows, kPanelRows); }
  constexpr int64_t groups() const { return CeilDiv(rows, kGroupRows); }
  constexpr int64_t table_bytes() const {
    return RoundUp(width / kStripValues * sizeof(StripTable), 64);
  }
  constexpr int64_t panel_bytes() const {
    if (in_strips) return table_bytes() + width / Slice::kValues * sizeof(Slice);
    return units() * kPanelRows * UnitOf(encoding).bytes;
  }
  // The groups, and the panels, that each node has room for.
  constexpr int64_t node_groups() const { return CeilDiv(groups(), nodes); }
  constexpr int64_t node_panels() const { return std::min(panels(), node_groups() * kGroupPanels); }
  constexpr int64_t row_scales_at() const { return node_panels() * panel_bytes(); }
  int64_t first_node_bytes() const { return row_scales_at() + rows * RowScaleBytes(encoding); }
  int64_t bytes() const { return first_node_bytes() + (nodes - 1) * row_scales_at(); }

  constexpr int NodeOf(int64_t group) const { return static_cast<int>(group % nodes); }

  // The byte offsets of a group's panels. Memory is fastest in a few long streams, so on each node
  // the first panels of all groups come first, then the second ones, and so on.
  std::array<int64_t, kGroupPanels> PanelOffsets(int64_t group) const;
};

// Packs `rows` row-major rows from `dense`, at most kPanelRows, into `panel`, which must be zeroed.
// A panel of strips may then hold pointers into `spills`, which must outlive it.
void PackPanel(const PanelLayout& layout, const std::byte* dense, int64_t rows, std::byte* panel,
               Spills& spills);

// Copies the scales of `rows` rows from `dense` into `matrix`, if the encoding has row scales.
void PackRowScales(const PanelLayout& layout, const std::byte* dense, int64_t first_row,
                   int64_t rows, std::byte* matrix);

// A packed matrix's row scales, or null if its encoding has none.
const float* RowScalesOf(const PanelLayout& layout, const std::byte* matrix);

// Decodes one row of a packed matrix into layout.width values.
void UnpackRow(const PanelLayout& layout, const std::byte* matrix, int64_t row, float* values);

}  // namespace reprise::cpu
