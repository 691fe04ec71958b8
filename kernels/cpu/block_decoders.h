// All that the integer matmul knows of a quantised encoding. A decoder takes one run of 32 values
// from the blocks of kLanes rows of a panel. kernels/encodings/blocks.h describes the fields.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/integer_tile.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/simd.h"
#include "kernels/encodings/blocks.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// A block in each lane. `at` is where a field lies in the block's struct.
struct BlockLanes {
  const std::byte* units;  // Those of all the panel's rows.
  int64_t first_row;

  Ints Word(int at) const {
    return reinterpret_cast<Ints>(Load(units + at * kPanelRows + first_row * 4));
  }
  Vec Half(int at) const { return LoadF16(units + at * kPanelRows + first_row * 2); }
};

// In each byte, `count` bits move from bit `from` to bit `to`, and the others are cleared.
inline Ints MoveBits(Ints bytes, int count, int from, int to = 0) {
  const int mask = ((1 << count) - 1) * 0x01010101 << to;
  return (from >= to ? bytes >> (from - to) : bytes << (to - from)) & mask;
}

struct Q8Decoder {
  using Block = block::Q8_0;
  using Run = DecodedRun<8, true>;

  [[gnu::always_inline]] static Run Decode(BlockLanes lanes, int /*run*/) {
    Run out;
    REPRISE_UNROLL
    for (int q = 0; q < kRunQuads; ++q) {
      out.SetCodes(q, lanes.Word(offsetof(Block, codes) + 4 * q) ^ static_cast<int>(0x80808080));
    }
    out.scales[0] = lanes.Half(offsetof(Block, scale));
    return out;
  }
};

// Q4_0, Q4_1, Q5_0 and Q5_1.
template <typename Stored>
struct NibbleDecoder {
  using Block = Stored;
  static constexpr int kBits = requires { &Block::high; } ? 5 : 4;
  using Run = DecodedRun<kBits, !block::kHasOffsets<Block>>;

  [[gnu::always_inline]] static Run Decode(BlockLanes lanes, int /*run*/) {
    Run out;
    REPRISE_UNROLL
    for (int q = 0; q < kRunQuads; ++q) {
      Ints codes = MoveBits(lanes.Word(offsetof(Block, low) + q % 4 * 4), 4, q / 4 * 4);
      if constexpr (kBits == 5) codes |= MoveBits(lanes.Word(offsetof(Block, high)), 1, q, 4);
      out.SetCodes(q, codes);
    }
    out.scales[0] = lanes.Half(offsetof(Block, scale));
    if constexpr (block::kHasOffsets<Block>) {
      out.offset = lanes.Half(offsetof(Block, offset));
    }
    return out;
  }
};

// Q4_K and Q5_K.
template <typename Stored>
struct SixBitFactorDecoder {
  using Block = Stored;
  using Factors = block::SixBitFactors;
  static constexpr int kBits = requires { &Block::high; } ? 5 : 4;
  using Run = DecodedRun<kBits, false>;
  static constexpr int kHighAt = sizeof(Factors), kLowAt = sizeof(Block) - sizeof(Block::low);

  [[gnu::always_inline]] static Run Decode(BlockLanes lanes, int run) {
    Run out;
    REPRISE_UNROLL
    for (int q = 0; q < kRunQuads; ++q) {
      Ints codes = MoveBits(lanes.Word(kLowAt + run / 2 * 32 + 4 * q), 4, run % 2 * 4);
      if constexpr (kBits == 5) codes |= MoveBits(lanes.Word(kHighAt + 4 * q), 1, run, 4);
      out.SetCodes(q, codes);
    }
    out.scales[0] = lanes.Half(offsetof(Factors, scale_unit)) * Units(lanes, run, 0);
    out.offset = -lanes.Half(offsetof(Factors, offset_unit)) * Units(lanes, run, 1);
    return out;
  }

  // `which` is 0 for the run's scale, and 1 for its offset.
  [[gnu::always_inline]] static Vec Units(BlockLanes lanes, int run, int which) {
    const int shift = run % 4 * 8;
    const Ints first = lanes.Word(offsetof(Factors, packed) + 4 * which);
    if (run < 4) return ToFloats(first >> shift & 63);
    const Ints low = lanes.Word(offsetof(Factors, packed) + 8) >> (shift + 4 * which);
    return ToFloats((first >> (shift + 2) & 48) | (low & 15));
  }
};

struct Q6Decoder {
  using Block = block::Q6_K;
  using Run = DecodedRun<6, true, 2>;

  [[gnu::always_inline]] static Run Decode(BlockLanes lanes, int run) {
    Run out;
    const int low_at = offsetof(Block, low) + run / 4 * 64 + run % 2 * 32;
    const int high_at = offsetof(Block, high) + run / 4 * 32;
    REPRISE_UNROLL
    for (int q = 0; q < kRunQuads; ++q) {
      out.SetCodes(q, MoveBits(lanes.Word(low_at + 4 * q), 4, run % 4 / 2 * 4) |
                          MoveBits(lanes.Word(high_at + 4 * q), 2, run % 4 * 2, 4));
    }
    const Ints units = lanes.Word(offsetof(Block, scale_units) + run / 2 * 4);
    REPRISE_UNROLL
    for (int part = 0; part < 2; ++part) {
      const Ints signed_byte = units << (24 - (run % 2 * 2 + part) * 8) >> 24;
      out.scales[part] = lanes.Half(offsetof(Block, scale_unit)) * ToFloats(signed_byte);
    }
    return out;
  }
};

}  // namespace reprise::cpu::REPRISE_CPU_PATH
