#include "kernels/cpu/panels.h"

#include <algorithm>
#include <cstring>

namespace reprise::cpu {
namespace {

constexpr int64_t kLineBytes = 64;

// The size is a constant so that a copy is one move.
template <int kUnitBytes>
void Interleave(const std::byte* dense, int64_t rows, int64_t row_bytes, std::byte* panel) {
  // A cache line of each row at a time: rows often lie a power of two apart, and would evict each
  // other.
  const int64_t whole = row_bytes / kLineBytes * kLineBytes;
  for (int64_t first = 0; first < whole; first += kLineBytes) {
    for (int64_t row = 0; row < rows; ++row) {
      const std::byte* from = dense + row * row_bytes + first;
      std::byte* to = panel + first * kPanelRows + row * kUnitBytes;
#pragma GCC unroll 32
      for (int i = 0; i < kLineBytes; i += kUnitBytes) {
        std::memcpy(to + i * kPanelRows, from + i, kUnitBytes);
      }
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = whole; i < row_bytes; i += kUnitBytes) {
      std::memcpy(panel + i * kPanelRows + row * kUnitBytes, dense + row * row_bytes + i,
                  std::min<int64_t>(kUnitBytes, row_bytes - i));
    }
  }
}

}  // namespace

void PackPanel(const PanelLayout& layout, const std::byte* dense, int64_t rows, std::byte* panel) {
  const int64_t row_bytes = EncodedBytes(layout.encoding, layout.width);
  switch (layout.encoding) {
    case Encoding::kF32:
    default:
      return Interleave<4>(dense, rows, row_bytes, panel);
    case Encoding::kF16:
      return Interleave<2>(dense, rows, row_bytes, panel);
  }
}

void UnpackRow(const PanelLayout& layout, const std::byte* matrix, int64_t row, float* values) {
  const Unit unit = UnitOf(layout.encoding);
  const std::byte* from =
      matrix + row / kPanelRows * layout.panel_bytes() + row % kPanelRows * unit.bytes;
  for (int64_t i = 0; i < layout.width; i += unit.values, from += kPanelRows * unit.bytes) {
    const size_t count = std::min<int64_t>(unit.values, layout.width - i);
    Decode(layout.encoding, from, {values + i, count});
  }
}

}  // namespace reprise::cpu
