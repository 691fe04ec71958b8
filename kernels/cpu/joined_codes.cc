#include "kernels/cpu/joined_codes.h"

#include <array>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/panels.h"
#include "kernels/encodings/blocks.h"

namespace reprise::cpu {
namespace {

// The fields `high` and `low` of a Q3_K block, which are its first 8 and next 16 words.
using Q3Codes = std::array<uint32_t, 24>;
constexpr uint32_t kEachByte = 0x01010101;

// Reorders the codes at the start of a Q3_K block as panels.h describes.
void JoinQ3Codes(std::byte* block) {
  Q3Codes split, joined = {};
  std::memcpy(&split, block, sizeof(split));
  for (int run = 0; run < 8; ++run) {
    uint32_t* words = &joined[3 * run];
#pragma GCC unroll 8
    for (int q = 0; q < 8; ++q) {
      const uint32_t high = split[q] >> run & kEachByte;
      const uint32_t low = split[8 + run / 4 * 8 + q] >> run % 4 * 2 & 3 * kEachByte;
      if (q < 6) {
        words[q / 2] |= (high << 2 | low) << q % 2 * 3;
      } else {
        words[q % 2] |= low << 6;
        words[2] |= high << q;
      }
    }
  }
  std::memcpy(block, &joined, sizeof(joined));
}

// The inverse of JoinQ3Codes.
void SplitQ3Codes(std::byte* block) {
  Q3Codes joined, split = {};
  std::memcpy(&joined, block, sizeof(joined));
  for (int run = 0; run < 8; ++run) {
    const uint32_t* words = &joined[3 * run];
    for (int q = 0; q < 8; ++q) {
      const uint32_t low = q < 6 ? words[q / 2] >> q % 2 * 3 : words[q % 2] >> 6;
      const uint32_t high = q < 6 ? low >> 2 : words[2] >> q;
      split[q] |= (high & kEachByte) << run;
      split[8 + run / 4 * 8 + q] |= (low & 3 * kEachByte) << run % 4 * 2;
    }
  }
  std::memcpy(block, &split, sizeof(split));
}

// The fields `low` and `high` of a Q6_K block, which are its first 32 and next 16 words.
using Q6Codes = std::array<uint32_t, 48>;

// Where a file has the bits of a Q6_K block's codes 4 * quad to 4 * quad + 3.
struct Q6Places {
  explicit constexpr Q6Places(int quad)
      : low_word(quad / 32 * 16 + quad % 16),
        low_bit(quad % 32 / 16 * 4),
        high_word(32 + quad / 32 * 8 + quad % 8),
        high_bit(quad % 32 / 8 * 2) {}

  int low_word, low_bit, high_word, high_bit;
};

void JoinQ6Codes(std::byte* block) {
  block::Q6_K whole;
  Q6Codes split, joined;
  std::memcpy(&whole, block, sizeof(whole));
  std::memcpy(&split, block, sizeof(split));
  const auto codes_of = [&](int quad) {
    const Q6Places at(quad);
    return (split[at.low_word] >> at.low_bit & 15 * kEachByte) |
           (split[at.high_word] >> at.high_bit & 3 * kEachByte) << 4;
  };
#pragma GCC unroll 16
  for (int group = 0; group < 16; ++group) {
    const uint32_t last = codes_of(4 * group + 3);
#pragma GCC unroll 3
    for (int q = 0; q < 3; ++q)
      joined[3 * group + q] = codes_of(4 * group + q) | (last >> 2 * q & 3 * kEachByte) << 6;
  }
  std::memcpy(block + kQ6ScaleUnitAt, &whole.scale_unit, sizeof(whole.scale_unit));
  std::memcpy(block + kQ6ScaleUnitsAt, &whole.scale_units, sizeof(whole.scale_units));
  std::memcpy(block + kQ6CodesAt, &joined, sizeof(joined));
}

// The inverse of JoinQ6Codes.
void SplitQ6Codes(std::byte* block) {
  block::Q6_K whole = {};
  Q6Codes joined, split = {};
  std::memcpy(&whole.scale_unit, block + kQ6ScaleUnitAt, sizeof(whole.scale_unit));
  std::memcpy(&whole.scale_units, block + kQ6ScaleUnitsAt, sizeof(whole.scale_units));
  std::memcpy(&joined, block + kQ6CodesAt, sizeof(joined));
  const auto put = [&](int quad, uint32_t codes) {
    const Q6Places at(quad);
    split[at.low_word] |= (codes & 15 * kEachByte) << at.low_bit;
    split[at.high_word] |= (codes >> 4 & 3 * kEachByte) << at.high_bit;
  };
  for (int group = 0; group < 16; ++group) {
    uint32_t last = 0;
    for (int q = 0; q < 3; ++q) {
      put(4 * group + q, joined[3 * group + q]);
      last |= (joined[3 * group + q] >> 6 & 3 * kEachByte) << 2 * q;
    }
    put(4 * group + 3, last);
  }
  std::memcpy(block, &whole, sizeof(whole));
  std::memcpy(block, &split, sizeof(split));
}

}  // namespace

void JoinCodes(Encoding encoding, std::byte* block) {
  if (encoding == Encoding::kQ3_K) JoinQ3Codes(block);
  if (encoding == Encoding::kQ6_K) JoinQ6Codes(block);
}

void SplitCodes(Encoding encoding, std::byte* block) {
  if (encoding == Encoding::kQ3_K) SplitQ3Codes(block);
  if (encoding == Encoding::kQ6_K) SplitQ6Codes(block);
}

}  // namespace reprise::cpu
