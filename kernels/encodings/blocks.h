// The quantised encodings, block by block. Those that GGUF has are laid out as it stores them.
// Plain data and constexpr functions, so that device code can include it.
//
// In every encoding, a block holds kValues codes, in groups of kGroup:
//   value i = Scale(i / kGroup) * Code(i), plus Offset(i / kGroup) if the block has offsets.
// Codes are small integers, except in FP8. Where there is an offset, the product is exact in FP32,
// so a fused multiply-add gives the same value. If a block has kHasRowScale, its row begins with
// one FP32 number, which multiplies each Scale of the row.
// Fields named `low` and `high` hold the codes' low four bits, or two, and their remaining bits.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "kernels/encodings/float16.h"
#include "kernels/encodings/float8.h"

namespace reprise::block {

template <int kBytes>
using Bytes = std::array<uint8_t, kBytes>;

// The 4-bit code i. Each run of kRun bytes holds 2 * kRun codes: the first kRun in its low nibbles,
// and the rest in its high nibbles.
template <int kRun, typename Array>
constexpr int Nibble(const Array& bytes, int i) {
  return (bytes[i / (2 * kRun) * kRun + i % kRun] >> (i / kRun % 2 * 4)) & 15;
}

// The 2-bit code i. Each 32 bytes serve 128 values: bit pair p of byte i belongs to value 32 * p +
// i.
constexpr int BitPair(const Bytes<64>& bytes, int i) {
  return (bytes[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2)) & 3;
}

constexpr int Bit(const Bytes<4>& bits, int i) { return (bits[i / 8] >> (i % 8)) & 1; }

struct Q8_0 {
  static constexpr int kValues = 32, kGroup = 32;
  uint16_t scale;  // The bits of an F16, like every uint16_t in this file.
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

// The scales and offsets of a Q4_K or Q5_K block's eight groups. Each is a 6-bit multiple of
// scale_unit or offset_unit. The stored offsets are subtracted, so Offset() negates them.
struct SixBitFactors {
  uint16_t scale_unit, offset_unit;
  // Groups 0 to 3 have their scales in the low six bits of bytes 0 to 3, and their offsets in those
  // of bytes 4 to 7. Groups 4 to 7 have the low four bits of each in the nibbles of bytes 8 to 11,
  // and the top two bits in the top of bytes 0 to 7.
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
  Bytes<64> high;
  std::array<int8_t, 16> scale_units;
  uint16_t scale_unit;

  constexpr float Scale(int group) const { return F16ToFloat(scale_unit) * scale_units[group]; }
  constexpr int Code(int i) const { return (BitPair(high, i) << 4 | Nibble<64>(low, i)) - 32; }
};

struct Q2_K {
  static constexpr int kValues = 256, kGroup = 16;
  // A group's low nibble is a multiple of scale_unit, and its high one of offset_unit. The offset
  // is subtracted.
  Bytes<16> units;
  Bytes<64> low;
  uint16_t scale_unit, offset_unit;

  constexpr float Scale(int group) const { return F16ToFloat(scale_unit) * (units[group] & 15); }
  constexpr float Offset(int group) const {
    return -(F16ToFloat(offset_unit) * (units[group] >> 4));
  }
  constexpr int Code(int i) const { return BitPair(low, i); }
};

struct Q3_K {
  static constexpr int kValues = 256, kGroup = 16;
  Bytes<32> high;  // Bit r of byte i belongs to value 32 * r + i.
  Bytes<64> low;
  // Each group has a 6-bit multiple of scale_unit. Bit pair p of byte i has the top of group 4 * p
  // + i.
  Bytes<8> low_units;
  Bytes<4> high_units;
  uint16_t scale_unit;

  constexpr int ScaleUnits(int group) const {
    return (((high_units[group % 4] >> (group / 4 * 2)) & 3) << 4 | Nibble<8>(low_units, group)) -
           32;
  }
  constexpr float Scale(int group) const { return F16ToFloat(scale_unit) * ScaleUnits(group); }
  constexpr int Code(int i) const {
    return (((high[i % 32] >> (i / 32)) & 1) << 2 | BitPair(low, i)) - 4;
  }
};

// The code that a nibble of IQ4_NL or IQ4_XS stands for. The sixteen codes lie closer together near
// zero. They are the bytes of two integers, because device code cannot index a host's array.
constexpr int Iq4Code(int nibble) {
  constexpr uint64_t kNegative = 0xf6eaddcfbfad9881;  // -127, -104, -83, -65, -49, -35, -22, -10
  constexpr uint64_t kPositive = 0x7159453526190d01;  // 1, 13, 25, 38, 53, 69, 89, 113
  return static_cast<int8_t>((nibble < 8 ? kNegative : kPositive) >> (nibble % 8 * 8));
}

struct Iq4_Nl {
  static constexpr int kValues = 32, kGroup = 32;
  uint16_t scale;
  Bytes<16> low;

  constexpr float Scale(int /*group*/) const { return F16ToFloat(scale); }
  constexpr int Code(int i) const { return Iq4Code(Nibble<16>(low, i)); }
};

struct Iq4_Xs {
  static constexpr int kValues = 256, kGroup = 32;
  uint16_t scale_unit;
  // Each group has a 6-bit multiple of scale_unit. Both fields have the groups' bits in order.
  Bytes<2> high_units;
  Bytes<4> low_units;
  Bytes<128> low;

  constexpr int ScaleUnits(int group) const {
    return (((high_units[group / 4] >> (group % 4 * 2)) & 3) << 4 | Nibble<1>(low_units, group)) -
           32;
  }
  constexpr float Scale(int group) const { return F16ToFloat(scale_unit) * ScaleUnits(group); }
  constexpr int Code(int i) const { return Iq4Code(Nibble<16>(low, i)); }
};

// The code of a four-bit float (E2M1), which is a sign bit and then three bits of magnitude. Twice
// such a float is an integer, so the codes are doubled and the scales are halved.
constexpr int Fp4Code(int nibble) {
  constexpr uint32_t kMagnitudes = 0xc8643210;  // 0, 1, 2, 3, 4, 6, 8 and 12, a nibble each.
  const int magnitude = static_cast<int>(kMagnitudes >> (nibble % 8 * 4) & 15);
  return nibble < 8 ? magnitude : -magnitude;
}

// Four-bit floats that share a power of two.
struct Mxfp4 {
  static constexpr int kValues = 32, kGroup = 32;
  uint8_t exponent;
  Bytes<16> low;

  // 2^(exponent - 128), which is subnormal for the two smallest exponents.
  constexpr float Scale(int /*group*/) const {
    return std::bit_cast<float>(exponent < 2 ? 0x200000U << exponent : (exponent - 1U) << 23);
  }
  constexpr int Code(int i) const { return Fp4Code(Nibble<16>(low, i)); }
};

// Four-bit floats with an E4M3 scale for each 16. The row's scale is its tensor's, or its expert's.
struct Nvfp4 {
  static constexpr int kValues = 64, kGroup = 16;
  static constexpr bool kHasRowScale = true;
  Bytes<4> scales;  // Their sign bits are ignored.
  Bytes<32> low;

  constexpr float Scale(int group) const { return E4m3ToFloat(scales[group] & 0x7f) / 2; }
  constexpr int Code(int i) const { return Fp4Code(Nibble<8>(low, i)); }
};

// FP8 with one scale for a whole row, or for the whole tensor.
struct Fp8 {
  static constexpr int kValues = 32, kGroup = 32;
  static constexpr bool kHasRowScale = true;
  Bytes<32> codes;

  static constexpr float Scale(int /*group*/) { return 1; }
  constexpr float Code(int i) const { return E4m3ToFloat(codes[i]); }
};

// One row of a square of FP8 values that share a scale.
struct Fp8Block {
  static constexpr int kValues = 128, kGroup = 128;
  float scale;
  Bytes<128> codes;

  constexpr float Scale(int /*group*/) const { return scale; }
  constexpr float Code(int i) const { return E4m3ToFloat(codes[i]); }
};

// A scale of Int4 is never negative, so its sign bit is free to say that it is a BF16, not an F16.
inline constexpr uint16_t kBf16ScaleFlag = 0x8000;

constexpr float Int4Scale(uint16_t bits) {
  return bits >= kBf16ScaleFlag ? Bf16ToFloat(bits - kBf16ScaleFlag) : F16ToFloat(bits);
}

// AWQ, GPTQ and W4A16, in which a value is scale * (code - zero). A block is two groups, so that
// their zeros fill a byte.
template <int kGroupValues>
struct Int4 {
  static constexpr int kValues = 2 * kGroupValues, kGroup = kGroupValues;
  Bytes<kValues / 2> low;
  Bytes<4> scales;  // Two of 16 bits, low byte first.
  uint8_t zeros;    // The first group's is the low nibble.

  constexpr uint16_t ScaleBits(int group) const {
    return scales[2 * group + 1] << 8 | scales[2 * group];
  }
  constexpr int Zero(int group) const { return zeros >> (4 * group) & 15; }
  constexpr float Scale(int group) const { return Int4Scale(ScaleBits(group)); }
  constexpr float Offset(int group) const { return -(Scale(group) * Zero(group)); }
  constexpr int Code(int i) const { return Nibble<16>(low, i); }
};

static_assert(sizeof(Q8_0) == 34 && sizeof(Q4_0) == 18 && sizeof(Q4_1) == 20);
static_assert(sizeof(Q5_0) == 22 && sizeof(Q5_1) == 24 && sizeof(Mxfp4) == 17);
static_assert(sizeof(Q4_K) == 144 && sizeof(Q5_K) == 176 && sizeof(Q6_K) == 210);
static_assert(sizeof(Q2_K) == 84 && sizeof(Q3_K) == 110);
static_assert(sizeof(Iq4_Nl) == 18 && sizeof(Iq4_Xs) == 136 && sizeof(Nvfp4) == 36);
static_assert(sizeof(Fp8) == 32 && sizeof(Fp8Block) == 132 && sizeof(Int4<128>) == 133);

template <typename Block>
inline constexpr bool kHasOffsets = requires(Block block) { block.Offset(0); };

template <typename Block>
inline constexpr bool kHasRowScale = requires { Block::kHasRowScale; };

template <typename Block>
constexpr float Value(const Block& block, int i, float row_scale = 1) {
  const float product = block.Scale(i / Block::kGroup) * row_scale * block.Code(i);
  if constexpr (kHasOffsets<Block>) {
    return product + block.Offset(i / Block::kGroup);
  } else {
    return product;
  }
}

}  // namespace reprise::block
