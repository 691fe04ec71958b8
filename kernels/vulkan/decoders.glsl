// A decoder for each encoding. It gives one unit (32 values) of a matrix's row, exactly as
// kernels/encodings does. interface.h describes pieces, bodies and tails. A shader reads up to two
// matrices, each in its own encoding. It calls PrepareDecoders before Decode.
#include "kernels/vulkan/float8.glsl"

layout(constant_id = 0) const uint kFirstEncoding = kF32;
layout(constant_id = 1) const uint kSecondEncoding = kF32;

layout(binding = 2) readonly buffer FirstPieces { uvec4 first_pieces[]; };
layout(binding = 2) readonly buffer FirstHalfPieces { uvec2 first_half_pieces[]; };
layout(binding = 2) readonly buffer FirstWords { uint first_words[]; };
layout(binding = 3) readonly buffer SecondPieces { uvec4 second_pieces[]; };
layout(binding = 3) readonly buffer SecondHalfPieces { uvec2 second_half_pieces[]; };
layout(binding = 3) readonly buffer SecondWords { uint second_words[]; };

const uint kUnitVectors = kUnitValues / 4;

struct WeightRow {
  bool is_second;  // Always a constant, so that the compiler removes the branches on it.
  uint bodies;     // The index of the first piece of the row's bodies.
  uint tails;      // The index of the first half piece of its tails.
};

WeightRow WeightRowAt(bool is_second, RowLayout shape, uint row) {
  const uint bodies = row / kPanelRows * shape.panel_pieces;
  const uint tails = 2 * (bodies + shape.body_pieces * kPanelRows);
  return WeightRow(is_second, bodies + row % kPanelRows, tails + row % kPanelRows);
}

uvec4 Piece(WeightRow row, uint index) {
  const uint at = row.bodies + index * kPanelRows;
  if (row.is_second) return second_pieces[at];
  return first_pieces[at];
}

uvec2 TailHalfPiece(WeightRow row, uint index) {
  const uint at = row.tails + index * kPanelRows;
  if (row.is_second) return second_half_pieces[at];
  return first_half_pieces[at];
}

// The word that has byte `offset` of the row's tails.
uint TailWord(WeightRow row, uint offset) {
  const uint at = (row.tails + offset / 8 * kPanelRows) * 2 + offset / 4 % 2;
  if (row.is_second) return second_words[at];
  return first_words[at];
}

uint TailHalf(WeightRow row, uint offset) {
  return (TailWord(row, offset) >> (offset % 4 * 8)) & 0xffff;
}

float TailF16(WeightRow row, uint offset) { return unpackHalf2x16(TailHalf(row, offset)).x; }

float TailF32(WeightRow row, uint offset) { return uintBitsToFloat(TailWord(row, offset)); }

// A quantised unit, as two runs of 16 values: scale * code + offset, with a byte for each code.
struct Quantized {
  uvec4 codes[2];
  vec2 scales;
  vec2 offsets;
};

// Codes that stand for code - zero.
Quantized Centred(uvec4 codes[2], vec2 scales, float zero) {
  return Quantized(codes, scales, -zero * scales);
}

Quantized Shifted(uvec4 codes[2], vec2 scale_and_offset) {
  return Quantized(codes, scale_and_offset.xx, scale_and_offset.yy);
}

// `count` bits of each byte, from bit `first` up.
uvec4 Bits(uvec4 bytes, uint first, uint count) {
  return (bytes >> first) & (0x01010101u * ((1u << count) - 1));
}

uvec4[2] Nibbles(uvec4 bytes) { return uvec4[2](Bits(bytes, 0, 4), Bits(bytes, 4, 4)); }

// Bit i of `high` becomes bit 4 of code i.
uvec4[2] WithFifthBits(uvec4 codes[2], uint high) {
  [[unroll]] for (uint run = 0; run < 2; ++run) {
    const uvec4 fours = (uvec4(high) >> (uvec4(0, 4, 8, 12) + 16 * run)) & 15u;
    codes[run] |= (fours * 0x02040810u) & 0x10101010u;
  }
  return codes;
}

Quantized DecodeQ8_0(WeightRow row, uint unit) {
  const uvec4 codes[2] = {Piece(row, 2 * unit) ^ 0x80808080u,
                          Piece(row, 2 * unit + 1) ^ 0x80808080u};
  return Centred(codes, vec2(TailF16(row, 2 * unit)), 128);
}

Quantized DecodeQ4_0(WeightRow row, uint unit) {
  return Centred(Nibbles(Piece(row, unit)), vec2(TailF16(row, 2 * unit)), 8);
}

Quantized DecodeQ4_1(WeightRow row, uint unit) {
  return Shifted(Nibbles(Piece(row, unit)), unpackHalf2x16(TailWord(row, 4 * unit)));
}

Quantized DecodeQ5_0(WeightRow row, uint unit) {
  const uint high = TailHalf(row, 6 * unit + 2) | TailHalf(row, 6 * unit + 4) << 16;
  return Centred(WithFifthBits(Nibbles(Piece(row, unit)), high), vec2(TailF16(row, 6 * unit)), 16);
}

Quantized DecodeQ5_1(WeightRow row, uint unit) {
  return Shifted(WithFifthBits(Nibbles(Piece(row, unit)), TailWord(row, 8 * unit + 4)),
                 unpackHalf2x16(TailWord(row, 8 * unit)));
}

// The scale and offset of one of a block's eight groups: block::SixBitFactors.
vec2 SixBitFactors(uvec4 factors, uint group) {
  const uvec3 bytes = (factors.yzw >> (group % 4 * 8)) & 255u;
  const uvec2 units =
      group < 4 ? bytes.xy & 63u : (bytes.xy >> 6) << 4 | uvec2(bytes.z & 15u, bytes.z >> 4);
  return unpackHalf2x16(factors.x) * vec2(units) * vec2(1, -1);
}

// `count` bits of each of the 32 bytes that start at a piece.
uvec4[2] BitsAt(WeightRow row, uint piece, uint first, uint count) {
  return uvec4[2](Bits(Piece(row, piece), first, count), Bits(Piece(row, piece + 1), first, count));
}

uvec4[2] Join(uvec4 high[2], uvec4 low[2], uint low_bits) {
  return uvec4[2](high[0] << low_bits | low[0], high[1] << low_bits | low[1]);
}

// A unit's codes, or two bits of each, from the 64 bytes that start at a piece: block::BitPair.
uvec4[2] BitPairsAt(WeightRow row, uint piece, uint unit) {
  return BitsAt(row, piece + unit / 4 % 2 * 2, unit % 4 * 2, 2);
}

// A piece has a byte for each of a block's 16 groups. A unit's two are the result's low bytes.
uint GroupBytes(uvec4 piece, uint unit) { return piece[unit / 2 % 4] >> (unit % 2 * 16); }

// `count` bits of each of the two low bytes, from bit `first` up.
uvec2 BitsOfTwo(uint bytes, uint first, uint count) {
  return (uvec2(bytes, bytes >> 8) >> first) & ((1u << count) - 1);
}

Quantized DecodeQ2_K(WeightRow row, uint unit) {
  const uint block = unit / 8 * 5;
  const uint units = GroupBytes(Piece(row, block), unit);
  const vec2 factors = unpackHalf2x16(TailWord(row, unit / 8 * 4));
  return Quantized(BitPairsAt(row, block + 1, unit), factors.x * vec2(BitsOfTwo(units, 0, 4)),
                   -factors.y * vec2(BitsOfTwo(units, 4, 4)));
}

Quantized DecodeQ3_K(WeightRow row, uint unit) {
  const uint block = unit / 8 * 6, tail = unit / 8 * 14;
  const uvec2 low = BitsOfTwo(TailHalf(row, tail + unit % 4 * 2), unit / 4 % 2 * 4, 4);
  const uvec2 high = BitsOfTwo(TailHalf(row, tail + 8 + unit % 2 * 2), unit / 2 % 4 * 2, 2);
  return Centred(Join(BitsAt(row, block, unit % 8, 1), BitPairsAt(row, block + 2, unit), 2),
                 TailF16(row, tail + 12) * vec2(ivec2(high << 4 | low) - 32), 4);
}

Quantized DecodeQ4_K(WeightRow row, uint unit) {
  const uint block = unit / 8 * 9, group = unit % 8;
  return Shifted(BitsAt(row, block + 1 + group / 2 * 2, group % 2 * 4, 4),
                 SixBitFactors(Piece(row, block), group));
}

Quantized DecodeQ5_K(WeightRow row, uint unit) {
  const uint block = unit / 8 * 11, group = unit % 8;
  return Shifted(Join(BitsAt(row, block + 1, group, 1),
                      BitsAt(row, block + 3 + group / 2 * 2, group % 2 * 4, 4), 4),
                 SixBitFactors(Piece(row, block), group));
}

Quantized DecodeQ6_K(WeightRow row, uint unit) {
  const uint block = unit / 8 * 13, side = unit / 4 % 2, run = unit % 4;
  const int pair = int(GroupBytes(Piece(row, block + 12), unit));
  const vec2 scale_units = vec2(bitfieldExtract(pair, 0, 8), bitfieldExtract(pair, 8, 8));
  return Centred(Join(BitPairsAt(row, block + 8, unit),
                      BitsAt(row, block + side * 4 + run % 2 * 2, run / 2 * 4, 4), 4),
                 TailF16(row, unit / 8 * 2) * scale_units, 32);
}

// block::Int4Scale. unpackHalf2x16 may flush a subnormal.
float Int4Scale(uint bits) {
  if (bits >= 0x8000) return uintBitsToFloat((bits - 0x8000) << 16);
  return bits < 0x400 ? bits * (1.0 / 16777216) : unpackHalf2x16(bits).x;
}

// A block's tail has five bytes, so it lies in two words wherever it starts.
Quantized DecodeInt4(uint encoding, WeightRow row, uint unit) {
  const uint group = unit / (encoding == kInt4G32 ? 1 : encoding == kInt4G64 ? 2 : 4);
  const uint tail = group / 2 * 5, shift = tail % 4 * 8;
  const uint low = TailWord(row, tail), high = TailWord(row, tail + 4);
  const uint scales = low >> shift | (high << 1) << (31 - shift), zeros = high >> shift;
  return Centred(Nibbles(Piece(row, unit)), vec2(Int4Scale((scales >> (group % 2 * 16)) & 0xffff)),
                 (zeros >> (group % 2 * 4)) & 15u);
}

Quantized DecodeQuantized(uint encoding, WeightRow row, uint unit) {
  if (encoding == kQ8_0) return DecodeQ8_0(row, unit);
  if (encoding == kQ4_0) return DecodeQ4_0(row, unit);
  if (encoding == kQ4_1) return DecodeQ4_1(row, unit);
  if (encoding == kQ5_0) return DecodeQ5_0(row, unit);
  if (encoding == kQ5_1) return DecodeQ5_1(row, unit);
  if (encoding == kQ2_K) return DecodeQ2_K(row, unit);
  if (encoding == kQ3_K) return DecodeQ3_K(row, unit);
  if (encoding == kQ4_K) return DecodeQ4_K(row, unit);
  if (encoding == kQ5_K) return DecodeQ5_K(row, unit);
  if (encoding == kQ6_K) return DecodeQ6_K(row, unit);
  return DecodeInt4(encoding, row, unit);
}

vec4 UnpackBytes(uint word) { return vec4((uvec4(word) >> uvec4(0, 8, 16, 24)) & 255u); }

// block::Fp4Code plus 12, from a nibble in each byte. The magnitudes 0 to 4 stand for
// themselves, and 5, 6 and 7 for 1, 2 and 5 more.
uvec4 Fp4Codes(uvec4 nibbles) {
  const uvec4 past_four = nibbles & (Bits(nibbles, 2, 1) * 3u);
  const uvec4 sizes = Bits(nibbles, 0, 3) + past_four + (past_four & (past_four << 1));
  return 0x0c0c0c0cu + sizes - 2u * (sizes & (Bits(nibbles, 3, 1) * 255u));
}

float Mxfp4Scale(WeightRow row, uint unit) {
  const uint exponent = (TailWord(row, unit) >> (unit % 4 * 8)) & 255u;
  return uintBitsToFloat(exponent < 2 ? 0x200000u << exponent : (exponent - 1) << 23);
}

// Those of a unit's two groups, times the row's scale.
vec2 Nvfp4Scales(WeightRow row, uint unit) {
  const vec2 doubled = UnpackE4m3(TailHalf(row, 4 + 2 * unit) & 0x7f7fu).xy;
  precise vec2 scales = doubled * 0.5 * TailF32(row, 0);
  return scales;
}

// This is no Quantized, because an offset of 12 times the scale would overflow with MXFP4's largest
// scales, and be rounded with NVFP4's.
void DecodeFp4(uint encoding, WeightRow row, uint unit, out vec4 values[kUnitVectors]) {
  const vec2 scales = encoding == kMxfp4 ? vec2(Mxfp4Scale(row, unit)) : Nvfp4Scales(row, unit);
  uvec4 runs[2] = Nibbles(Piece(row, unit));
  // In NVFP4, each run has both nibbles of eight bytes.
  if (encoding == kNvfp4) {
    runs = uvec4[2](uvec4(runs[0].xy, runs[1].xy), uvec4(runs[0].zw, runs[1].zw));
  }
  const uvec4 codes[2] = {Fp4Codes(runs[0]), Fp4Codes(runs[1])};
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    precise vec4 decoded = scales[i / 4] * (UnpackBytes(codes[i / 4][i % 4]) - 12);
    values[i] = decoded;
  }
}

// The scale is the row's, or that of a block of four units.
void DecodeFp8(uint encoding, WeightRow row, uint unit, out vec4 values[kUnitVectors]) {
  const float scale = TailF32(row, encoding == kFp8 ? 0 : unit / 4 * 4);
  const uvec4 codes[2] = {Piece(row, 2 * unit), Piece(row, 2 * unit + 1)};
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    precise vec4 decoded = scale * UnpackE4m3(codes[i / 4][i % 4]);
    values[i] = decoded;
  }
}

// The code of each IQ4 nibble. A card cannot index registers by a value that differs between
// threads, and choosing among constants takes several instructions for each weight. In shared
// memory it takes one load, and each code has a bank to itself. A shader may define IQ4_CODE to
// lend shared memory of its own.
#ifndef IQ4_CODE
shared float iq4_codes[16];
#define IQ4_CODE(nibble) iq4_codes[nibble]
#endif

bool IsIq4(uint encoding) { return encoding == kIq4_Nl || encoding == kIq4_Xs; }
bool ReadsIq4() { return IsIq4(kFirstEncoding) || IsIq4(kSecondEncoding); }

// Every thread of the workgroup must call this function, because it may have a barrier.
void PrepareDecoders() {
  if (!ReadsIq4()) return;
  const uint nibble = Thread();
  if (nibble < 16) {
    const uint word = nibble < 8 ? (nibble < 4 ? kIq4Codes0To3 : kIq4Codes4To7)
                                 : (nibble < 12 ? kIq4Codes8To11 : kIq4Codes12To15);
    IQ4_CODE(nibble) = bitfieldExtract(int(word), int(nibble % 4 * 8), 8);
  }
  barrier();
}

float Iq4XsScale(WeightRow row, uint unit) {
  const uvec2 tail = TailHalfPiece(row, unit / 8);
  const uint high = (tail.x >> (16 + unit % 8 * 2)) & 3u, low = (tail.y >> (unit % 8 * 4)) & 15u;
  return unpackHalf2x16(tail.x).x * (int(high << 4 | low) - 32);
}

void DecodeIq4(uint encoding, WeightRow row, uint unit, out vec4 values[kUnitVectors]) {
  const float scale = encoding == kIq4_Nl ? TailF16(row, 2 * unit) : Iq4XsScale(row, unit);
  const uvec4 piece = Piece(row, unit);
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    const uvec4 nibbles = (uvec4(piece[i % 4]) >> (uvec4(0, 8, 16, 24) + i / 4 * 4)) & 15u;
    precise vec4 decoded = scale * vec4(IQ4_CODE(nibbles.x), IQ4_CODE(nibbles.y),
                                        IQ4_CODE(nibbles.z), IQ4_CODE(nibbles.w));
    values[i] = decoded;
  }
}

vec4 UnpackBf16(uvec2 bits) {
  return uintBitsToFloat(uvec4(bits << 16, bits & 0xffff0000u).xzyw);
}

// Decodes the 32 values from 32 * unit on. Values past the end of the row are 0.
void Decode(WeightRow row, uint unit, out vec4 values[kUnitVectors]) {
  const uint encoding = row.is_second ? kSecondEncoding : kFirstEncoding;
  if (encoding == kF32) {
    [[unroll]] for (uint i = 0; i < 8; ++i) values[i] = uintBitsToFloat(Piece(row, 8 * unit + i));
  } else if (encoding == kF16 || encoding == kBf16) {
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      const uvec4 bits = Piece(row, 4 * unit + i);
      values[2 * i] = encoding == kF16 ? UnpackF16(bits.xy) : UnpackBf16(bits.xy);
      values[2 * i + 1] = encoding == kF16 ? UnpackF16(bits.zw) : UnpackBf16(bits.zw);
    }
  } else if (encoding == kMxfp4 || encoding == kNvfp4) {
    DecodeFp4(encoding, row, unit, values);
  } else if (encoding == kFp8 || encoding == kFp8Block) {
    DecodeFp8(encoding, row, unit, values);
  } else if (IsIq4(encoding)) {
    DecodeIq4(encoding, row, unit, values);
  } else {
    const Quantized q = DecodeQuantized(encoding, row, unit);
    [[unroll]] for (uint i = 0; i < 8; ++i) {
      const vec4 codes = UnpackBytes(q.codes[i / 4][i % 4]);
      precise vec4 decoded = fma(vec4(q.scales[i / 4]), codes, vec4(q.offsets[i / 4]));
      values[i] = decoded;
    }
  }
}
