#include "kernels/cpu/strips.h"

#include <span>

namespace reprise::cpu {
namespace {

constexpr int kLineNumbers = 32;
constexpr int kSliceNumbers = Slice::kLines * kLineNumbers;

using HighBytes = std::array<Slice::Line[2], kStripSlices>;  // Laid out as the low bytes are.

// Stores the numbers' low bytes in the slices, and returns their high bytes.
HighBytes Split(const uint16_t* plain, Slice* slices) {
  using Numbers = uint16_t __attribute__((vector_size(32)));
  using Bytes = uint8_t __attribute__((vector_size(16)));
  HighBytes high;
  for (int pair = 0; pair < 2 * kStripSlices; ++pair, plain += 2 * kLineNumbers) {
    for (int i = 0; i < kLineNumbers; i += 8) {
      uint16_t both[16];
      std::memcpy(both, plain + i, 16);
      std::memcpy(both + 8, plain + kLineNumbers + i, 16);
      Numbers numbers;
      std::memcpy(&numbers, both, sizeof(numbers));
      const Bytes lows = __builtin_convertvector(numbers, Bytes);
      const Bytes highs = __builtin_convertvector(numbers >> 8, Bytes);
      std::memcpy(&slices[pair / 2].low[pair % 2][2 * i], &lows, 16);
      std::memcpy(&high[pair / 2][pair % 2][2 * i], &highs, 16);
    }
  }
  return high;
}

// Writes nibble_of(byte) for each high byte of a slice.
template <typename NibbleOf>
void JoinNibbles(const Slice::Line (&high)[2], NibbleOf nibble_of, Slice::Line& nibbles) {
#pragma GCC unroll 8
  for (size_t i = 0; i < nibbles.size(); ++i) {
    nibbles[i] = nibble_of(high[0][i]) | nibble_of(high[1][i]) << 4;
  }
}

}  // namespace

void PackStrip(const uint16_t* plain, StripTable& table, Slice* slices, Spills& spills) {
  const HighBytes high = Split(plain, slices);
  std::array<uint8_t, 256> occurs = {};
#pragma GCC unroll 8
  for (const std::byte byte : std::as_bytes(std::span(high))) occurs[static_cast<int>(byte)] = 1;

  // Lists the bytes that occur, without branching: one that does not is overwritten by the next.
  std::array<uint8_t, 256> index_of;
  std::array<uint8_t, 256> listed = {};
  size_t count = 0;
#pragma GCC unroll 8
  for (int byte = 0; byte < 256; ++byte) {
    index_of[byte] = count;
    listed[count] = byte;
    count += occurs[byte];
  }

  if (count <= table.high.size()) {
    // Two equal first entries would mark the strip as one that spills.
    if (count == 1) listed[1] = ~listed[0];
    std::memcpy(table.high.data(), listed.data(), table.high.size());
    for (int s = 0; s < kStripSlices; ++s) {
      JoinNibbles(high[s], [&](uint8_t byte) { return index_of[byte]; }, slices[s].nibbles);
    }
    return;
  }
  Spill* spill = &spills.emplace_back();
  table = {};
  std::memcpy(&table.high[8], static_cast<const void*>(&spill), sizeof(void*));
  for (int s = 0; s < kStripSlices; ++s) {
    JoinNibbles(high[s], [](uint8_t byte) { return byte & 15; }, slices[s].nibbles);
    JoinNibbles(high[s], [](uint8_t byte) { return byte >> 4; }, (*spill)[s]);
  }
}

uint16_t UnpackNumber(const StripTable& table, const Slice* slices, int index) {
  const int s = index / kSliceNumbers;
  const int line = index % kSliceNumbers / kLineNumbers;
  const int at = index % kLineNumbers / 8 * 16 + line % 2 * 8 + index % 8;
  const auto nibble_in = [&](const Slice::Line& nibbles) {
    return nibbles[at] >> line / 2 * 4 & 15;
  };
  const int nibble = nibble_in(slices[s].nibbles);
  const int high = table.spills() ? nibble_in(table.spill()[s]) << 4 | nibble : table.high[nibble];
  return high << 8 | slices[s].low[line / 2][at];
}

}  // namespace reprise::cpu
