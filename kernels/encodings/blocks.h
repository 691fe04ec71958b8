// The quantised encodings, block by block, as GGUF stores them. Plain data and constexpr functions,
// so that device code can include it.
//
// They all have one form. A block holds kValues small integers, in groups of kGroup:
//   value i = Scale(i / kGroup) * Code(i), plus Offset(i / kGroup) if the block has offsets.
// The product is exact in FP32, so it does not matter whether the sum is fused with it.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/encodings/float16.h"

namespace reprise::block {

template <int kBytes>
using Bytes = std::array<uint8_t, kBytes>;

// In each run of kRun bytes, the low halves come first and then the high halves.
template <int kRun, typename Array>
constexpr int Nibble(const Array& bytes, int i) {
  return (bytes[i / (2 * kRun) * kRun + i % kRun] >> (i / kRun % 2 * 4)) & 15;
}

constexpr int Bit(const Bytes<4>& bits, int i) { return (bits[i / 8] >> (i % 8)) & 1; }

struct Q8_0 {
  static constexpr int kValues = 32, kGroup = 32;
  uint16_t scale;  // F16, as every uint16_t here.
  std::array<int8_t, 32> codes;

  constexpr float Scale(int /*group*/) const { return F16ToFloat(scale); }
  constexpr int Code(int i) const { return codes[i]; }
};

struct Q4_0 {
  static constexpr int kValues = 32, kGroup = 32;
  uint16_t scale;
  Bytes<16> low;

  constexpr float Scale(int /*group*/) const { return F16ToFloat(scale); }
  constexpr int Code(int i) const { return Nibble<16>(low, i) - 8; }
};

struct Q4_1 {
  static constexpr int kValues = 32, kGroup = 32;
  uint16_t scale, offset;
  Bytes<16> low;

  constexpr float Scale(int /*group*/) const { return F16ToFloat(scale); }
  constexpr float Offset(int /*group*/) const { return F16ToFloat(offset); }
  constexpr int Code(int i) const { return Nibble<16>(low, i); }
};

struct Q5_0 {
  static constexpr int kValues = 32, kGroup = 32;
  uint16_t scale;
  Bytes<4> high;
  Bytes<16> low;

  constexpr float Scale(int /*group*/) const { return F16ToFloat(scale); }
  constexpr int Code(int i) const { return (Bit(high, i) << 4 | Nibble<16>(low, i)) - 16; }
};

struct Q5_1 {
  static constexpr int kValues = 32, kGroup = 32;
  uint16_t scale, offset;
  Bytes<4> high;
  Bytes<16> low;

  constexpr float Scale(int /*group*/) const { return F16ToFloat(scale); }
  constexpr float Offset(int /*group*/) const { return F16ToFloat(offset); }
  constexpr int Code(int i) const { return Bit(high, i) << 4 | Nibble<16>(low, i); }
};

// The scales and offsets of eight groups, each a 6-bit multiple of a unit. Offsets are subtracted.
struct SixBitFactors {
  uint16_t scale_unit, offset_unit;
  // Bytes 0 to 3 hold the first four scales, and 4 to 7 the first four offsets. The last four of
  // each have their low bits in the halves of bytes 8 to 11, and their top bits above the first.
  Bytes<12> packed;

  constexpr int ScaleUnits(int group) const {
    return group < 4 ? packed[group] & 63
                     : (packed[group - 4] >> 6) << 4 | (packed[group + 4] & 15);
  }
  constexpr int OffsetUnits(int group) const {
    return group < 4 ? packed[group + 4] & 63 : (packed[group] >> 6) << 4 | packed[group + 4] >> 4;
  }
  constexpr float Scale(int group) const { return F16ToFloat(scale_unit) * ScaleUnits(group); }
  constexpr float Offset(int group) const {
    return -(F16ToFloat(offset_unit) * OffsetUnits(group));
  }
};

struct Q4_K : SixBitFactors {
  static constexpr int kValues = 256, kGroup = 32;
  Bytes<128> low;

  constexpr int Code(int i) const { return Nibble<32>(low, i); }
};

struct Q5_K : SixBitFactors {
  static constexpr int kValues = 256, kGroup = 32;
  Bytes<32> high;  // Bit g of each byte belongs to group g.
  Bytes<128> low;

  constexpr int Code(int i) const {
    return ((high[i % 32] >> (i / 32)) & 1) << 4 | Nibble<32>(low, i);
  }
};

struct Q6_K {
  static constexpr int kValues = 256, kGroup = 16;
  Bytes<128> low;
  Bytes<64> high;  // In each run of 32 bytes, two bits of four runs of 32 values.
  std::array<int8_t, 16> scale_units;
  uint16_t scale_unit;

  constexpr float Scale(int group) const { return F16ToFloat(scale_unit) * scale_units[group]; }
  constexpr int Code(int i) const {
    const int top = (high[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2)) & 3;
    return (top << 4 | Nibble<64>(low, i)) - 32;
  }
};

static_assert(sizeof(Q8_0) == 34 && sizeof(Q4_0) == 18 && sizeof(Q4_1) == 20);
static_assert(sizeof(Q5_0) == 22 && sizeof(Q5_1) == 24);
static_assert(sizeof(Q4_K) == 144 && sizeof(Q5_K) == 176 && sizeof(Q6_K) == 210);

template <typename Block>
inline constexpr bool kHasOffsets = requires(Block block) { block.Offset(0); };

template <typename Block>
constexpr float Value(const Block& block, int i) {
  const float product = block.Scale(i / Block::kGroup) * block.Code(i);
  if constexpr (kHasOffsets<Block>) {
    return product + block.Offset(i / Block::kGroup);
  } else {
    return product;
  }
}

}  // namespace reprise::block
