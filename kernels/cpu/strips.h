// Lossless compression of BF16 weights to 12 bits. Generating for a single sequence is bound by
// memory bandwidth, so fewer bytes make it faster.
//
// A number's high byte is its sign and all but one bit of its exponent. A strip, which is 64
// columns of a panel (see panels.h), nearly always has at most 16 different high bytes. A table
// lists them, and each number keeps its low byte and a nibble that indexes the table. A strip with
// more than 16 "spills": its nibbles are the low halves of the high bytes, and the high halves go
// into a separately allocated Spill. "Plain" means the uncompressed panel layout.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <list>

namespace reprise::cpu {

inline constexpr int kStripValues = 64;  // Columns in a strip.
inline constexpr int kStripSlices = 8;

// The compressed form of four cache lines of a plain panel. The order suits x86's byte-interleaving
// instructions: each 16 bytes here hold eight numbers of an even line, and then the eight at the
// same offsets of the next line.
struct Slice {
  static constexpr int kLines = 4;
  static constexpr int kValues = kStripValues / kStripSlices;
  using Line = std::array<uint8_t, 64>;

  Line nibbles;  // The low nibbles go with low[0], and the high nibbles with low[1].
  Line low[2];
};

using Spill = std::array<Slice::Line, kStripSlices>;  // Laid out as the slices' nibbles are.
using Spills = std::list<Spill>;

// The distinct high bytes of a strip. Its first two entries always differ, unless the strip spills:
// then the table is eight zeros followed by a pointer to the Spill.
struct StripTable {
  std::array<uint8_t, 16> high;

  [[gnu::always_inline]] bool spills() const { return high[0] == high[1]; }
  [[gnu::always_inline]] const Spill& spill() const {
    const Spill* spill = nullptr;
    std::memcpy(static_cast<void*>(&spill), &high[8], sizeof(void*));
    return *spill;
  }
};

// Packs the 1,024 numbers of a plain strip into kStripSlices slices. A spill goes into `spills`.
void PackStrip(const uint16_t* plain, StripTable& table, Slice* slices, Spills& spills);

// Decompresses number `index` of the plain strip.
uint16_t UnpackNumber(const StripTable& table, const Slice* slices, int index);

}  // namespace reprise::cpu
