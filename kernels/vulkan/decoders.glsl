// A decoder for each encoding. It gives one unit (32 values) of a matrix's row, exactly as
// kernels/encodings does. interface.h describes pieces, bodies and tails. A shader reads up to two
// matrices of one encoding. It calls PrepareDecoders before it decodes.
#include "kernels/vulkan/float16.glsl"
#include "kernels/vulkan/float8.glsl"

layout(constant_id = 0) const uint kEncoding = kF32;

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

// Whether the two runs of a Quantized may have different factors, and whether it has offsets.
const bool kHasShortGroups =
    kEncoding == kQ2_K || kEncoding == kQ3_K || kEncoding == kQ6_K || kEncoding == kNvfp4;
const bool kHasOffsets = kEncoding == kQ4_1 || kEncoding == kQ5_1 || kEncoding == kQ2_K ||
                         kEncoding == kQ4_K || kEncoding == kQ5_K;

// A unit with integer codes, as two runs of 16 values: scale * code + offset. A code is a signed
// byte.
struct Quantized {
  uvec4 codes[2];
  vec2 scales;
  vec2 offsets;
};

// Subtracts `zero` from codes below 128. No byte carries into the next.
Quantized Centred(uvec4 codes[2], vec2 scales, uint zero) {
  const uint shift = (128 - zero) * 0x01010101u;
  return Quantized(uvec4[2]((codes[0] + shift) ^ 0x80808080u, (codes[1] + shift) ^ 0x80808080u),
                   scales, vec2(0));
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
  return Quantized(uvec4[2](Piece(row, 2 * unit), Piece(row, 2 * unit + 1)),
                   vec2(TailF16(row, 2 * unit)), vec2(0));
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
  // A conditional would become a branch, and the compiler would move no later load above it.
  const uvec2 units = mix((bytes.xy >> 6) << 4 | uvec2(bytes.z & 15u, bytes.z >> 4), bytes.xy & 63u,
                          bvec2(group < 4));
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
  const float as_f16 = mix(unpackHalf2x16(bits).x, bits * (1.0 / 16777216), bits < 0x400);
  return mix(as_f16, uintBitsToFloat((bits - 0x8000) << 16), bits >= 0x8000);
}

// A block's tail has five bytes, so it lies in two words wherever it starts.
Quantized DecodeInt4(WeightRow row, uint unit) {
  const uint group = unit / (kEncoding == kInt4G32 ? 1 : kEncoding == kInt4G64 ? 2 : 4);
  const uint tail = group / 2 * 5, shift = tail % 4 * 8;
  const uint low = TailWord(row, tail), high = TailWord(row, tail + 4);
  const uint scales = low >> shift | (high << 1) << (31 - shift), zeros = high >> shift;
  return Centred(Nibbles(Piece(row, unit)), vec2(Int4Scale((scales >> (group % 2 * 16)) & 0xffff)),
                 (zeros >> (group % 2 * 4)) & 15u);
}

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

Quantized DecodeMxfp4(WeightRow row, uint unit) {
  const uvec4 runs[2] = Nibbles(Piece(row, unit));
  return Centred(uvec4[2](Fp4Codes(runs[0]), Fp4Codes(runs[1])), vec2(Mxfp4Scale(row, unit)), 12);
}

// Each run has both nibbles of eight bytes.
Quantized DecodeNvfp4(WeightRow row, uint unit) {
  const uvec4 nibbles[2] = Nibbles(Piece(row, unit));
  return Centred(uvec4[2](Fp4Codes(uvec4(nibbles[0].xy, nibbles[1].xy)),
                          Fp4Codes(uvec4(nibbles[0].zw, nibbles[1].zw))),
                 Nvfp4Scales(row, unit), 12);
}

// The code of each IQ4 nibble. A card cannot index registers by a value that differs between
// threads, and choosing among constants takes several instructions for each weight. In shared
// memory it takes one load, and each code has a bank to itself.
shared uint iq4_codes[16];

// Every thread of the workgroup must call this function, because it may have a barrier.
void PrepareDecoders() {
  if (kEncoding != kIq4_Nl && kEncoding != kIq4_Xs) return;
  const uint nibble = Thread();
  if (nibble < 16) {
    const uint word = nibble < 8 ? (nibble < 4 ? kIq4Codes0To3 : kIq4Codes4To7)
                                 : (nibble < 12 ? kIq4Codes8To11 : kIq4Codes12To15);
    iq4_codes[nibble] = (word >> (nibble % 4 * 8)) & 255u;
  }
  barrier();
}

float Iq4XsScale(WeightRow row, uint unit) {
  const uvec2 tail = TailHalfPiece(row, unit / 8);
  const uint high = (tail.x >> (16 + unit % 8 * 2)) & 3u, low = (tail.y >> (unit % 8 * 4)) & 15u;
  return unpackHalf2x16(tail.x).x * (int(high << 4 | low) - 32);
}

Quantized DecodeIq4(WeightRow row, uint unit) {
  const float scale = kEncoding == kIq4_Nl ? TailF16(row, 2 * unit) : Iq4XsScale(row, unit);
  const uvec4 piece = Piece(row, unit);
  uvec4 codes[2];
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    const uvec4 nibbles = (uvec4(piece[i % 4]) >> (uvec4(0, 8, 16, 24) + i / 4 * 4)) & 15u;
    codes[i / 4][i % 4] = iq4_codes[nibbles.x] | iq4_codes[nibbles.y] << 8 |
                          iq4_codes[nibbles.z] << 16 | iq4_codes[nibbles.w] << 24;
  }
  return Quantized(codes, vec2(scale), vec2(0));
}

// For the encodings with integer codes.
Quantized DecodeQuantized(WeightRow row, uint unit) {
  if (kEncoding == kQ8_0) return DecodeQ8_0(row, unit);
  if (kEncoding == kQ4_0) return DecodeQ4_0(row, unit);
  if (kEncoding == kQ4_1) return DecodeQ4_1(row, unit);
  if (kEncoding == kQ5_0) return DecodeQ5_0(row, unit);
  if (kEncoding == kQ5_1) return DecodeQ5_1(row, unit);
  if (kEncoding == kQ2_K) return DecodeQ2_K(row, unit);
  if (kEncoding == kQ3_K) return DecodeQ3_K(row, unit);
  if (kEncoding == kQ4_K) return DecodeQ4_K(row, unit);
  if (kEncoding == kQ5_K) return DecodeQ5_K(row, unit);
  if (kEncoding == kQ6_K) return DecodeQ6_K(row, unit);
  if (kEncoding == kMxfp4) return DecodeMxfp4(row, unit);
  if (kEncoding == kNvfp4) return DecodeNvfp4(row, unit);
  if (kEncoding == kIq4_Nl || kEncoding == kIq4_Xs) return DecodeIq4(row, unit);
  return DecodeInt4(row, unit);
}

vec4 UnpackSignedBytes(uint word) { return vec4((ivec4(word) << ivec4(24, 16, 8, 0)) >> 24); }

vec4 UnpackBf16(uvec2 bits) {
  return uintBitsToFloat(uvec4(bits << 16, bits & 0xffff0000u).xzyw);
}

// The scale is the row's, or that of a block of four units.
float Fp8Scale(WeightRow row, uint unit) {
  return TailF32(row, kEncoding == kFp8 ? 0 : 4 + unit / 4 * 4);
}

void DecodeFp8(WeightRow row, uint unit, float scale, out vec4 values[kUnitVectors]) {
  const uvec4 codes[2] = {Piece(row, 2 * unit), Piece(row, 2 * unit + 1)};
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    precise vec4 decoded = scale * UnpackE4m3(codes[i / 4][i % 4]);
    values[i] = decoded;
  }
}

// For the other encodings. Values past the end of the row are 0.
void DecodeFloats(WeightRow row, uint unit, out vec4 values[kUnitVectors]) {
  if (kEncoding == kF32) {
    [[unroll]] for (uint i = 0; i < 8; ++i) values[i] = uintBitsToFloat(Piece(row, 8 * unit + i));
  } else if (kEncoding == kF16 || kEncoding == kBf16) {
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      const uvec4 bits = Piece(row, 4 * unit + i);
      values[2 * i] = kEncoding == kF16 ? UnpackF16(bits.xy) : UnpackBf16(bits.xy);
      values[2 * i + 1] = kEncoding == kF16 ? UnpackF16(bits.zw) : UnpackBf16(bits.zw);
    }
  } else {
    DecodeFp8(row, unit, Fp8Scale(row, unit), values);
  }
}

// For any encoding.
void Decode(WeightRow row, uint unit, out vec4 values[kUnitVectors]) {
  if (kEncoding <= kBf16 || kEncoding == kFp8 || kEncoding == kFp8Block) {
    DecodeFloats(row, unit, values);
    return;
  }
  const Quantized q = DecodeQuantized(row, unit);
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    precise vec4 decoded = q.scales[i / 4] * UnpackSignedBytes(q.codes[i / 4][i % 4]);
    if (kHasOffsets) decoded += q.offsets[i / 4];
    values[i] = decoded;
  }
}

// What the results of DecodeToF16 must be multiplied by.
float F16FactorOf(WeightRow row) { return kEncoding == kF16 ? 1 : TailF32(row, 0); }

// A unit as F16 numbers, from F16, BF16 or FP8. Only block FP8 is rounded.
uvec4[kF16UnitPieces] DecodeToF16(WeightRow row, uint unit) {
  uvec4 pieces[kF16UnitPieces];
  if (kEncoding == kF16) {
    [[unroll]] for (uint i = 0; i < 4; ++i) pieces[i] = Piece(row, 4 * unit + i);
    return pieces;
  }
  vec4 values[kUnitVectors];
  if (kEncoding == kFp8) {
    DecodeFp8(row, unit, 1, values);
  } else {
    DecodeFloats(row, unit, values);
    const float inverse = InverseOfPowerOf2(F16FactorOf(row));
    [[unroll]] for (uint i = 0; i < 8; ++i) {
      values[i] *= inverse;
      if (kEncoding == kFp8Block) values[i] = RoundToF16Precision(values[i]);
    }
  }
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    pieces[i] = uvec4(PackExactF16(values[2 * i]), PackExactF16(values[2 * i + 1]));
  }
  return pieces;
}
