#include "kernels/cpu/panels.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/joined_codes.h"
#include "kernels/encodings/blocks.h"

namespace reprise::cpu {
namespace {

constexpr int64_t kLineBytes = 64;

// Interleaves the first `row_bytes` of each row, unit by unit. The unit's size is a constant so
// that copying one is a single move.
template <int kUnitBytes>
void Interleave(const std::byte* dense, int64_t rows, int64_t stride, int64_t row_bytes,
                std::byte* panel) {
  // Copies a whole cache line of a row at a time. Rows often lie a power of two apart, and would
  // evict each other from the cache if they were read side by side.
  const int64_t whole = row_bytes / kLineBytes * kLineBytes;
  for (int64_t first = 0; first < whole; first += kLineBytes) {
    for (int64_t row = 0; row < rows; ++row) {
      const std::byte* from = dense + row * stride + first;
      std::byte* to = panel + first * kPanelRows + row * kUnitBytes;
#pragma GCC unroll 32
      for (int i = 0; i < kLineBytes; i += kUnitBytes) {
        std::memcpy(to + i * kPanelRows, from + i, kUnitBytes);
      }
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = whole; i < row_bytes; i += kUnitBytes) {
      std::memcpy(panel + i * kPanelRows + row * kUnitBytes, dense + row * stride + i,
                  std::min<int64_t>(kUnitBytes, row_bytes - i));
    }
  }
}

void PackStrips(const PanelLayout& layout, const std::byte* dense, int64_t rows, std::byte* panel,
                Spills& spills) {
  auto* tables = reinterpret_cast<StripTable*>(panel);
  auto* slices = reinterpret_cast<Slice*>(panel + layout.table_bytes());
  uint16_t plain[kStripValues * kPanelRows] = {};
  for (int64_t strip = 0; strip < layout.width / kStripValues; ++strip) {
    Interleave<4>(dense + 2 * strip * kStripValues, rows, 2 * layout.width, 2 * kStripValues,
                  reinterpret_cast<std::byte*>(plain));
    PackStrip(plain, tables[strip], slices + strip * kStripSlices, spills);
  }
}

void UnpackRowOfStrips(const PanelLayout& layout, const std::byte* panel, int64_t lane,
                       float* values) {
  const auto* tables = reinterpret_cast<const StripTable*>(panel);
  const auto* slices = reinterpret_cast<const Slice*>(panel + layout.table_bytes());
  for (int64_t i = 0; i < layout.width; ++i) {
    const int64_t strip = i / kStripValues;
    const int index = (i % kStripValues / 2 * kPanelRows + lane) * 2 + i % 2;
    values[i] = Bf16ToFloat(UnpackNumber(tables[strip], slices + strip * kStripSlices, index));
  }
}

// Reorders the high bits of a Q5_0 or Q5_1 block: bit 4q + b becomes bit 8b + q. The multiplication
// copies a nibble to every seventh bit.
uint32_t SpreadHighBits(uint32_t bits) {
  uint32_t spread = 0;
#pragma GCC unroll 8
  for (int q = 0; q < 8; ++q) spread |= ((bits >> 4 * q & 15) * 0x00204081 & 0x01010101) << q;
  return spread;
}

// The inverse of SpreadHighBits.
uint32_t GatherHighBits(uint32_t spread) {
  uint32_t bits = 0;
  for (int i = 0; i < 32; ++i) bits |= (spread >> (i % 4 * 8 + i / 4) & 1) << i;
  return bits;
}

// The byte offsets of a block's special fields: a single first byte, `halves` consecutive 16-bit
// fields, and any high bits that SpreadHighBits reorders. The rest of a block is copied in 4-byte
// words, and then any last byte.
struct Fields {
  int halves_at = 0;
  int halves = 1;
  int high_bits_at = -1;
  bool starts_with_byte = false;
  int fp8_codes_at = -1;  // FP8's codes, which reach to the end of the block.
};

Fields FieldsOf(Encoding encoding) {
  switch (encoding) {
    case Encoding::kQ4_1:
    case Encoding::kQ4_K:
    case Encoding::kQ5_K:
    case Encoding::kIq4_Xs:
      return {.halves = 2};
    case Encoding::kQ5_0:
      return {.high_bits_at = offsetof(block::Q5_0, high)};
    case Encoding::kQ5_1:
      return {.halves = 2, .high_bits_at = offsetof(block::Q5_1, high)};
    case Encoding::kQ2_K:
      return {.halves_at = offsetof(block::Q2_K, scale_unit), .halves = 2};
    case Encoding::kQ3_K:
      return {.halves_at = offsetof(block::Q3_K, scale_unit)};
    case Encoding::kMxfp4:
      return {.halves = 0, .starts_with_byte = true};
    case Encoding::kNvfp4:
      return {.halves = 0};
    case Encoding::kFp8:
      return {.halves = 0, .fp8_codes_at = offsetof(block::Fp8, codes)};
    case Encoding::kFp8Block:
      return {.halves = 0, .fp8_codes_at = offsetof(block::Fp8Block, codes)};
    case Encoding::kInt4G32:
    case Encoding::kInt4G64:
    case Encoding::kInt4G128:
      return {.halves_at = BlockValues(encoding) / 2, .halves = 2};
    default:
      return {};
  }
}

enum class Direction { kPack, kUnpack };

template <Direction kDirection, typename Field>
void MoveField(const std::byte* from, std::byte* to, int at, int64_t row, bool high_bits = false) {
  constexpr bool kPack = kDirection == Direction::kPack;
  const int64_t interleaved = at * kPanelRows + row * sizeof(Field);
  Field field;
  std::memcpy(&field, from + (kPack ? at : interleaved), sizeof(field));
  if (high_bits) field = kPack ? SpreadHighBits(field) : GatherHighBits(field);
  std::memcpy(to + (kPack ? interleaved : at), &field, sizeof(field));
}

// Copies one word of a row's FP8 codes, in the order that panels.h describes.
template <Direction kDirection>
void MoveFp8Codes(const std::byte* from, std::byte* to, int at, int64_t row) {
  constexpr bool kPack = kDirection == Direction::kPack;
#pragma GCC unroll 2
  for (int pair = 0; pair < 2; ++pair) {
    const int64_t dense = at + pair * 2;
    const int64_t interleaved = at * kPanelRows + row / 4 * 16 + pair * 8 + row % 4 * 2;
    std::memcpy(to + (kPack ? interleaved : dense), from + (kPack ? dense : interleaved), 2);
  }
}

// Copies one row's block into or out of the interleaved blocks of a panel.
template <Direction kDirection>
void MoveBlock(Fields fields, int bytes, int64_t row, const std::byte* from, std::byte* to) {
  int at = 0;
  if (fields.starts_with_byte) MoveField<kDirection, uint8_t>(from, to, at++, row);
  for (; at < fields.halves_at; at += 4) MoveField<kDirection, uint32_t>(from, to, at, row);
  for (int i = 0; i < fields.halves; ++i, at += 2)
    MoveField<kDirection, uint16_t>(from, to, at, row);
  for (; at + 4 <= bytes && at != fields.fp8_codes_at; at += 4) {
    MoveField<kDirection, uint32_t>(from, to, at, row, at == fields.high_bits_at);
  }
  for (; at + 4 <= bytes; at += 4) MoveFp8Codes<kDirection>(from, to, at, row);
  if (at < bytes) MoveField<kDirection, uint8_t>(from, to, at, row);
}

void InterleaveBlocks(Encoding encoding, const std::byte* dense, int64_t rows, int64_t row_bytes,
                      std::byte* panel) {
  const Fields fields = FieldsOf(encoding);
  const int bytes = UnitOf(encoding).bytes;
  const int scale_bytes = RowScaleBytes(encoding);
  for (int64_t at = 0; at < row_bytes - scale_bytes; at += bytes) {
    for (int64_t row = 0; row < rows; ++row) {
      const std::byte* from = dense + row * row_bytes + scale_bytes + at;
      std::byte joined[sizeof(block::Q6_K)];
      if (HasSplitCodes(encoding)) {
        std::memcpy(joined, from, bytes);
        JoinCodes(encoding, joined);
        from = joined;
      }
      MoveBlock<Direction::kPack>(fields, bytes, row, from, panel + at * kPanelRows);
    }
  }
}

}  // namespace

std::array<int64_t, kGroupPanels> PanelLayout::PanelOffsets(int64_t group) const {
  const int64_t count = node_panels(), bytes = panel_bytes();
  const int64_t first = NodeOf(group) * node_stride + group / nodes * bytes;
  std::array<int64_t, kGroupPanels> offsets;
  for (int64_t p = 0; p < kGroupPanels; ++p) {
    offsets[p] = first + (p * (count / kGroupPanels) + std::min(p, count % kGroupPanels)) * bytes;
  }
  return offsets;
}

void PackPanel(const PanelLayout& layout, const std::byte* dense, int64_t rows, std::byte* panel,
               Spills& spills) {
  if (layout.in_strips) return PackStrips(layout, dense, rows, panel, spills);
  const int64_t row_bytes = EncodedBytes(layout.encoding, layout.width);
  switch (layout.encoding) {
    case Encoding::kF32:
    case Encoding::kBf16:
      return Interleave<4>(dense, rows, row_bytes, row_bytes, panel);
    case Encoding::kF16:
      return Interleave<2>(dense, rows, row_bytes, row_bytes, panel);
    default:
      return InterleaveBlocks(layout.encoding, dense, rows, row_bytes, panel);
  }
}

void PackRowScales(const PanelLayout& layout, const std::byte* dense, int64_t first_row,
                   int64_t rows, std::byte* matrix) {
  if (RowScaleBytes(layout.encoding) == 0) return;
  const int64_t row_bytes = EncodedBytes(layout.encoding, layout.width);
  std::byte* scales = matrix + layout.row_scales_at() + first_row * sizeof(float);
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(scales + row * sizeof(float), dense + row * row_bytes, sizeof(float));
  }
}

const float* RowScalesOf(const PanelLayout& layout, const std::byte* matrix) {
  if (RowScaleBytes(layout.encoding) == 0) return nullptr;
  return reinterpret_cast<const float*>(matrix + layout.row_scales_at());
}

void UnpackRow(const PanelLayout& layout, const std::byte* matrix, int64_t row, float* values) {
  const Unit unit = UnitOf(layout.encoding);
  const std::byte* units =
      matrix + layout.PanelOffsets(row / kGroupRows)[row % kGroupRows / kPanelRows];
  const int64_t lane = row % kPanelRows;
  if (layout.in_strips) return UnpackRowOfStrips(layout, units, lane, values);
  const bool quantized = IsQuantized(layout.encoding);
  // Each block is decoded as a row of its own: any row scale, and then at most the largest block.
  std::byte whole[sizeof(float) + sizeof(block::Q6_K)];
  std::byte* block = whole + RowScaleBytes(layout.encoding);
  if (const float* scales = RowScalesOf(layout, matrix))
    std::memcpy(whole, scales + row, sizeof(float));
  for (int64_t i = 0; i < layout.width; i += unit.values, units += kPanelRows * unit.bytes) {
    if (quantized) {
      MoveBlock<Direction::kUnpack>(FieldsOf(layout.encoding), unit.bytes, lane, units, block);
      SplitCodes(layout.encoding, block);
    }
    const size_t count = std::min<int64_t>(unit.values, layout.width - i);
    Decode(layout.encoding, quantized ? whole : units + lane * unit.bytes, {values + i, count});
  }
}

}  // namespace reprise::cpu
