// Moving 4-bit codes about. Folders hold them in sequence, low nibble first, and blocks hold them
// as block::Nibble reads them.
#pragma once

#include <cstdint>
#include <cstring>

namespace reprise {

template <typename T>
T LoadUnaligned(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

inline int NibbleAt(const uint8_t* codes, int64_t i) { return codes[i / 2] >> (i % 2 * 4) & 15; }

// Gives each of eight codes a byte of its own.
inline uint64_t SpreadNibbles(const uint8_t* codes) {
  uint64_t bits = LoadUnaligned<uint32_t>(codes);
  bits = (bits | bits << 16) & 0x0000ffff0000ffff;
  bits = (bits | bits << 8) & 0x00ff00ff00ff00ff;
  return (bits | bits << 4) & 0x0f0f0f0f0f0f0f0f;
}

// Writes 2 * kRun codes that are in sequence as one run of block::Nibble<kRun>, with the bits of
// `flip` inverted in each code.
template <int kRun>
void WriteNibbleRun(const uint8_t* codes, int flip, uint8_t* run) {
  for (int i = 0; i < kRun; i += 8) {
    const uint64_t low = SpreadNibbles(codes + i / 2), high = SpreadNibbles(codes + (kRun + i) / 2);
    const uint64_t bytes = (low | high << 4) ^ (flip * uint64_t{0x1111111111111111});
    std::memcpy(run + i, &bytes, sizeof bytes);
  }
}

}  // namespace reprise
