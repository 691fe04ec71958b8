// Rounding integer division, for host and device code. `value` is at least 0, and `unit` positive.
#pragma once

#include <cstdint>

namespace reprise {

constexpr int64_t CeilDiv(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t RoundUp(int64_t value, int64_t unit) { return CeilDiv(value, unit) * unit; }

// The most tiles that `rows` rows can need when each belongs to one of `experts`, and a tile holds
// up to `tile_rows` rows of one expert.
constexpr int64_t MaxExpertTiles(int64_t rows, int64_t experts, int64_t tile_rows) {
  const int64_t partly_filled = rows < experts ? rows : experts;
  return partly_filled + (rows - partly_filled) / tile_rows;
}

}  // namespace reprise
