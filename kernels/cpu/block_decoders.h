// The decoders of encodings with integer codes, which are all that their matmul knows of them. A
// decoder is a view of one run of 32 values in the blocks of kLanes rows of a panel. It gives their
// Codes word by word and, if its Form (a RunForm) has them, their Scale and each part's Factors and
// Offset. kernels/encodings/blocks.h describes the fields.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/cpu/integer_dots.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/simd.h"
#include "kernels/encodings/blocks.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// Loads fields of a panel's interleaved blocks, one row in each lane. `at` is a field's offset in
// the block's struct.
struct BlockLanes {
  // Up to this many rows, decoding a run again for each tile is faster than storing a DecodedRun.
  static constexpr int kFewRows = 4;
  // Whether the matmul has a copy of its loop for each run of a block, which makes `run` a
  // constant. The copies take long to compile.
  static constexpr bool kUnrollsRuns = true;
  // Whether one row prefetches each cache line a second time, half as far ahead. On Zen 5, a Q4_K_M
  // model gains up to 6% from that, and Q8_0, Q4_0 and IQ4_XS gain nothing.
  static constexpr bool kPrefetchesTwice = false;

  const std::byte* units;  // The interleaved blocks of all the panel's rows.
  int64_t first_row;
  int run;

  [[gnu::always_inline]] Ints Word(int at) const {
    return reinterpret_cast<Ints>(Load(units + at * kPanelRows + first_row * 4));
  }
  [[gnu::always_inline]] Vec Half(int at) const {
    return LoadF16(units + at * kPanelRows + first_row * 2);
  }
  [[gnu::always_inline]] Ints Short(int at) const {
    return LoadUint16(units + at * kPanelRows + first_row * 2);
  }
  [[gnu::always_inline]] Ints Byte(int at) const {
    return LoadUint8(units + at * kPanelRows + first_row);
  }
};

// In each byte, `count` bits move from bit `from` to bit `to`, and the others are cleared.
[[gnu::always_inline]] inline Ints MoveBits(Ints bytes, int count, int from, int to = 0) {
  const int mask = ((1 << count) - 1) * 0x01010101 << to;
  return (from >= to ? bytes >> (from - to) : bytes << (to - from)) & mask;
}

// The products of 5-bit codes fit a 16-bit sum only if the codes are centred, so 16 is their zero.
template <int kBits>
using FormWithOffset = RunForm<ByteDots<kBits == 5 ? 16 : 0>, true>;

// The weight that the code Form::kZero stands for, which is the offset in RunForm's formula.
template <typename Form>
[[gnu::always_inline]] inline Vec OffsetOfZero(Vec scale, Vec offset) {
  return Form::kZero == 0 ? offset : MulAdd(scale, Splat(Form::kZero), offset);
}

// A part's Factors, if its scale is `unit` times `units`.
template <typename Form>
[[gnu::always_inline]] inline typename Form::Factor FactorsOf(Vec unit, Ints units) {
  if constexpr (Form::kHasScale) {
    return Form::ToFactors(units);
  } else {
    return unit * ToFloats(units);
  }
}

// The base of the decoders whose codes take a whole byte, which Int8Dots may need in 16 bits.
struct Int8Lanes : BlockLanes {
  using Form = RunForm<Int8Dots, false>;
  static constexpr bool kWide = sizeof(Form::Value) == 2;
  // A code that is widened to 16 bits goes into the high byte, which takes one instruction less
  // than the low byte. Scales are multiplied by this number to make up for it.
  static constexpr float kScaleFactor = kWide ? 0x1p-8F : 1;

  // Codes(word), for a kWide form. `quad` holds the signed bytes of values 4 * (word / 2) onwards.
  [[gnu::always_inline]] static Ints Widen(Ints quad, int word) {
    return word % 2 == 0 ? reinterpret_cast<Ints>(reinterpret_cast<Shorts>(quad) << 8)
                         : quad & ~0x00ff00ff;
  }
};

struct Q8Decoder : Int8Lanes {
  using Block = block::Q8_0;
  static constexpr int kFewRows = 16;

  [[gnu::always_inline]] Ints Codes(int word) const {
    constexpr auto kZeros = static_cast<int32_t>(Form::kZero * 0x01010101U);
    if (!kWide) return Word(offsetof(Block, codes) + 4 * word) ^ kZeros;
    return Widen(Word(offsetof(Block, codes) + word / 2 * 4), word);
  }
  [[gnu::always_inline]] Vec Scale() const { return Half(offsetof(Block, scale)) * kScaleFactor; }
};

// IQ4_NL and IQ4_XS.
template <typename Stored>
struct Iq4Decoder : Int8Lanes {
  using Block = Stored;
  static constexpr bool kUnrollsRuns = false;

  [[gnu::always_inline]] Ints Codes(int word) const {
    const int quad = kWide ? word / 2 : word;
    const Ints bytes = Word(offsetof(Block, low) + run * 16 + quad % 4 * 4);
    const Ints codes = LookUpNibbles(kCodes, MoveBits(bytes, 4, quad / 4 * 4));
    return kWide ? Widen(codes, word) : codes;
  }
  [[gnu::always_inline]] Vec Scale() const {
    if constexpr (Block::kValues == kRunValues) {
      return Half(offsetof(Block, scale)) * kScaleFactor;
    } else {
      const Ints low = Word(offsetof(Block, low_units)) >> 4 * run & 15;
      const Ints high = Short(offsetof(Block, high_units)) << 4 >> 2 * run & 48;
      return Half(offsetof(Block, scale_unit)) * kScaleFactor * ToFloats((high | low) - 32);
    }
  }

  static constexpr NibbleTable kCodes = [] {
    NibbleTable codes;
    for (int nibble = 0; nibble < 16; ++nibble)
      codes[nibble] = block::Iq4Code(nibble) + Form::kZero;
    return codes;
  }();
};

// Q4_0, Q4_1, Q5_0 and Q5_1.
template <typename Stored>
struct NibbleDecoder : BlockLanes {
  using Block = Stored;
  static constexpr int kBits = requires { &Block::high; } ? 5 : 4;
  using Form = std::conditional_t<block::kHasOffsets<Block>, FormWithOffset<kBits>,
                                  RunForm<ByteDots<1 << (kBits - 1)>, false>>;

  [[gnu::always_inline]] Ints Codes(int word) const {
    Ints codes = MoveBits(Word(offsetof(Block, low) + word % 4 * 4), 4, word / 4 * 4);
    if constexpr (kBits == 5) codes |= MoveBits(Word(offsetof(Block, high)), 1, word, 4);
    return codes;
  }
  [[gnu::always_inline]] Vec Scale() const { return Half(offsetof(Block, scale)); }
  [[gnu::always_inline]] Vec Offset(int /*part*/) const {
    return OffsetOfZero<Form>(Scale(), Half(offsetof(Block, offset)));
  }
};

// Q4_K and Q5_K.
template <typename Stored>
struct SixBitFactorDecoder : BlockLanes {
  using Block = Stored;
  using Factors = block::SixBitFactors;
  static constexpr int kBits = requires { &Block::high; } ? 5 : 4;
  using Form = FormWithOffset<kBits>;
  static constexpr bool kPrefetchesTwice = true;
  static constexpr int kHighAt = sizeof(Factors), kLowAt = sizeof(Block) - sizeof(Block::low);

  [[gnu::always_inline]] Ints Codes(int word) const {
    Ints codes = MoveBits(Word(kLowAt + run / 2 * 32 + 4 * word), 4, run % 2 * 4);
    if constexpr (kBits == 5) codes |= MoveBits(Word(kHighAt + 4 * word), 1, run, 4);
    return codes;
  }
  [[gnu::always_inline]] Vec Scale() const {
    return Half(offsetof(Factors, scale_unit)) * Units(0);
  }
  [[gnu::always_inline]] Vec Offset(int /*part*/) const {
    return OffsetOfZero<Form>(Scale(), -Half(offsetof(Factors, offset_unit)) * Units(1));
  }

  // `which` is 0 for the run's scale, and 1 for its offset.
  [[gnu::always_inline]] Vec Units(int which) const {
    const int shift = run % 4 * 8;
    const Ints first = Word(offsetof(Factors, packed) + 4 * which);
    if (run < 4) return ToFloats(first >> shift & 63);
    const Ints low = Word(offsetof(Factors, packed) + 8) >> (shift + 4 * which);
    return ToFloats((first >> (shift + 2) & 48) | (low & 15));
  }
};

// Reads the fields in the order that panels.h describes.
struct Q6Decoder : BlockLanes {
  using Block = block::Q6_K;
  using Form = TwoScaleForm<32>;
  static constexpr bool kPrefetchesTwice = true;

  [[gnu::always_inline]] Ints Codes(int word) const {
    const int at = kQ6CodesAt + run * 24 + word / 4 * 12;
    if (word % 4 < 3) return MoveBits(Word(at + word % 4 * 4), 6, 0);
    return MoveBits(Word(at), 2, 6) | MoveBits(Word(at + 4), 2, 6, 2) |
           MoveBits(Word(at + 8), 2, 6, 4);
  }
  [[gnu::always_inline]] Vec Scale() const { return Half(kQ6ScaleUnitAt); }
  [[gnu::always_inline]] Form::Factor Factors(int part) const {
    const Ints units = Word(kQ6ScaleUnitsAt + run / 2 * 4);
    return FactorsOf<Form>(Scale(), units << (24 - (run % 2 * 2 + part) * 8) >> 24);
  }
};

struct Q2Decoder : BlockLanes {
  using Block = block::Q2_K;
  using Form = RunForm<ByteDots<0>, true, 2>;
  static constexpr bool kUnrollsRuns = false;

  [[gnu::always_inline]] Ints Codes(int word) const {
    return MoveBits(Word(offsetof(Block, low) + run / 4 * 32 + 4 * word), 2, run % 4 * 2);
  }
  [[gnu::always_inline]] Vec Scale() const { return Half(offsetof(Block, scale_unit)); }
  [[gnu::always_inline]] Ints Factors(int part) const { return Form::ToFactors(Units(part, 0)); }
  [[gnu::always_inline]] Vec Offset(int part) const {
    return -Half(offsetof(Block, offset_unit)) * ToFloats(Units(part, 1));
  }

  // `which` is 0 for the part's scale, and 1 for its offset.
  [[gnu::always_inline]] Ints Units(int part, int which) const {
    return Word(offsetof(Block, units) + run / 2 * 4) >> (run % 2 * 16 + part * 8 + which * 4) & 15;
  }
};

// Reads the codes in the order that panels.h describes.
struct Q3Decoder : BlockLanes {
  using Block = block::Q3_K;
  using Form = TwoScaleForm<4>;
  static constexpr bool kUnrollsRuns = false;

  [[gnu::always_inline]] Ints Codes(int word) const {
    const int at = run * 12;
    if (word < 6) return MoveBits(Word(at + word / 2 * 4), 3, word % 2 * 3);
    return MoveBits(Word(at + word % 2 * 4), 2, 6) | MoveBits(Word(at + 8), 1, word, 2);
  }
  [[gnu::always_inline]] Vec Scale() const { return Half(offsetof(Block, scale_unit)); }
  [[gnu::always_inline]] Form::Factor Factors(int part) const {
    const int byte = run % 2 * 16 + part * 8;
    const Ints low = Word(offsetof(Block, low_units) + run / 2 % 2 * 4) >> (byte + run / 4 * 4);
    const Ints high = Word(offsetof(Block, high_units)) >> (byte + run / 2 * 2);
    return FactorsOf<Form>(Scale(), ((high << 4 & 48) | (low & 15)) - 32);
  }
};

// The base of the decoders of four-bit floats.
struct Fp4Lanes : BlockLanes {
  static constexpr uint8_t kZero = 12;  // The largest magnitude.

  [[gnu::always_inline]] static Ints CodesOf(Ints nibbles) {
#if defined(REPRISE_CPU_HAS_BYTE_TABLES) || defined(__aarch64__)
    static constexpr NibbleTable kCodes = {12, 13, 14, 15, 16, 18, 20, 24,
                                           12, 11, 10, 9,  8,  6,  4,  0};
    return LookUpNibbles(kCodes, nibbles);
#else
    const auto bits = reinterpret_cast<Bytes>(nibbles);
    const Bytes low = bits & 7;
    const Bytes magnitudes = low < 5 ? low : low < 7 ? low + low - 4 : low + 5;
    return reinterpret_cast<Ints>(bits < 8 ? kZero + magnitudes : kZero - magnitudes);
#endif
  }
};

struct Mxfp4Decoder : Fp4Lanes {
  using Block = block::Mxfp4;
  using Form = RunForm<ByteDots<kZero>, false>;

  [[gnu::always_inline]] Ints Codes(int word) const {
    return CodesOf(MoveBits(Word(offsetof(Block, low) + word % 4 * 4), 4, word / 4 * 4));
  }
  [[gnu::always_inline]] Vec Scale() const {
    const Ints exponent = Byte(offsetof(Block, exponent));
    return reinterpret_cast<Vec>(exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23);
  }
};

// The factors are half the E4M3 scales, because codes are doubled. The epilogue applies the row's
// scale.
struct Nvfp4Decoder : Fp4Lanes {
  using Block = block::Nvfp4;
  using Form = FloatFactorForm<ByteDots<kZero>>;
  static constexpr bool kUnrollsRuns = false;

  [[gnu::always_inline]] Ints Codes(int word) const {
    const Ints bytes = Word(offsetof(Block, low) + run * 16 + word / 4 * 8 + word % 2 * 4);
    return CodesOf(MoveBits(bytes, 4, word % 4 / 2 * 4));
  }
  [[gnu::always_inline]] Vec Factors(int part) const {
    const Ints bits = Word(offsetof(Block, scales)) >> (run * 16 + part * 8);
    const auto as_normal = reinterpret_cast<Vec>((bits << 20 & 0x7f << 20) + (119 << 23));
    // The second operand is the value of a subnormal, and is the smaller one only for those.
    return Min(as_normal, MulAdd(as_normal, Splat(2), Splat(-0x1p-7F)));
  }
};

template <int kGroup>
struct Int4Decoder : BlockLanes {
  using Block = block::Int4<kGroup>;
  using Form = CodeOffsetForm;
  static constexpr bool kUnrollsRuns = false;

  [[gnu::always_inline]] Ints Codes(int word) const {
    return MoveBits(Word(offsetof(Block, low) + run * 16 + word % 4 * 4), 4, word / 4 * 4);
  }
  [[gnu::always_inline]] Vec Scale() const {
    const int at = offsetof(Block, scales) + group() * 2;
    const Ints flagged = Short(at) << 16;
    return flagged < 0 ? reinterpret_cast<Vec>(flagged & INT32_MAX) : Half(at);
  }
  [[gnu::always_inline]] Vec Offset(int /*part*/) const {
    return -ToFloats(Byte(offsetof(Block, zeros)) >> group() * 4 & 15);
  }

  [[gnu::always_inline]] int group() const { return run >= kGroup / kRunValues ? 1 : 0; }
};

}  // namespace reprise::cpu::REPRISE_CPU_PATH
