// Prepares one row of a matmul's input: applies its norm, if it has one, and rounds it for the
// matmul's arithmetic. prepare_input.comp stores the result. A matmul of one row may instead call
// these functions in every workgroup, which saves a barrier and gives the same bits.
//
// A prepared row is a list of pieces of 16 bytes:
// - FP32: the row itself.
// - F16: the numbers, padded with zeros to whole units, and then a piece with the row's factor.
// - Integers: three pieces for each unit. Two hold its 32 signed bytes. The third has the step,
//   which is what the byte 1 stands for, and the sums of the rounded values: of the first 16, of
//   the last 16, and of all.
#include "kernels/vulkan/float16.glsl"
#include "kernels/vulkan/reduce.glsl"

layout(constant_id = 1) const uint kArithmetic = kF32Arithmetic;
layout(constant_id = 2) const bool kHasNorm = false;

layout(binding = 1) readonly buffer X { vec4 x[]; };
layout(binding = 8) readonly buffer NormWeight { vec4 norm_weight[]; };

const uint kUnitPieces = kArithmetic == kIntegerArithmetic ? kIntegerUnitPieces
                         : kArithmetic == kF16Arithmetic   ? kF16UnitPieces
                                                           : kF32UnitPieces;

uint PreparedRowPieces(uint depth) {
  if (kArithmetic == kF32Arithmetic) return depth / 4;
  return CeilDiv(depth, kUnitValues) * kUnitPieces + (kArithmetic == kF16Arithmetic ? 1 : 0);
}

// The row that OpenRow was given.
struct OpenedRow {
  uint first_vector;
  uint vectors;
  float norm_scale;
  float f16_factor;  // The row is divided by it to become F16.
} opened;

// Past the end of the row, the result is 0.
vec4 NormedVector(uint vector) {
  const uint nearest = min(vector, opened.vectors - 1);
  precise vec4 values = x[opened.first_vector + nearest];
  if (kHasNorm) values = values * opened.norm_scale * norm_weight[nearest];
  return vector == nearest ? values : vec4(0);
}

float LargestMagnitude(float largest, vec4 values) {
  const vec2 sizes = max(abs(values.xy), abs(values.zw));
  return max(largest, max(sizes.x, sizes.y));
}

// Every thread must call it. The norm's bits depend on the size of the workgroup.
void OpenRow(uint row, uint depth, float epsilon) {
  opened = OpenedRow(row * (depth / 4), depth / 4, 1, 1);
  if (kHasNorm) {
    float squares = 0;
    for (uint i = Thread(); i < opened.vectors; i += gl_WorkGroupSize.x) {
      const vec4 values = x[opened.first_vector + i];
      squares = Accumulate(squares, values, values);
    }
    precise float mean = WorkgroupSum(squares) / depth + epsilon;
    opened.norm_scale = inversesqrt(mean);
  }
  if (kArithmetic == kF16Arithmetic) {
    float largest = 0;
    for (uint i = Thread(); i < opened.vectors; i += gl_WorkGroupSize.x) {
      largest = LargestMagnitude(largest, NormedVector(i));
    }
    const int exponent = int(floatBitsToUint(WorkgroupMaximum(largest)) >> 23 & 255u) - 127;
    opened.f16_factor =
        intBitsToFloat((max(exponent - kF16TopExponent, kMinFactorExponent) + 127) << 23);
  }
}

// A piece of the row's numbers, as FP32 or F16.
uvec4 FloatPiece(uint piece) {
  if (kArithmetic == kF32Arithmetic) return floatBitsToUint(NormedVector(piece));
  const float inverse = InverseOfPowerOf2(opened.f16_factor);
  precise vec4 low = NormedVector(2 * piece) * inverse;
  precise vec4 high = NormedVector(2 * piece + 1) * inverse;
  return uvec4(PackF16(low), PackF16(high));
}

// A unit's largest magnitude becomes 127. That magnitude is found among the bits, where NaN's are
// the largest, so that a NaN reaches the step and from there the matmul's result.
uvec4[kIntegerUnitPieces] IntegerPieces(uint unit) {
  vec4 values[8];
  uvec4 sizes = uvec4(0);
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    values[i] = NormedVector(8 * unit + i);
    sizes = max(sizes, floatBitsToUint(values[i]) & 0x7fffffffu);
  }
  const float largest = uintBitsToFloat(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)));
  precise float inverse = largest > 1e-30 ? 127 / largest : 0;
  uvec4 pieces[kIntegerUnitPieces];
  ivec2 sums = ivec2(0);
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    precise vec4 scaled = values[i] * inverse;
    const ivec4 codes = ivec4(roundEven(scaled));
    sums[i / 4] += codes.x + codes.y + codes.z + codes.w;
    const uvec4 bytes = (uvec4(codes) & 255u) << uvec4(0, 8, 16, 24);
    pieces[i / 4][i % 4] = bytes.x | bytes.y | bytes.z | bytes.w;
  }
  precise vec4 factors = largest * (1.0 / 127) * vec4(1, sums, sums.x + sums.y);
  pieces[2] = floatBitsToUint(factors);
  return pieces;
}

// The shader that includes this file says where the pieces go.
void StorePrepared(uint piece, uvec4 bits);

// Stores the open row's numbers, shared out among the workgroup's threads.
void PrepareRow() {
  const uint units = CeilDiv(4 * opened.vectors, kUnitValues);
  if (kArithmetic == kIntegerArithmetic) {
    for (uint unit = Thread(); unit < units; unit += gl_WorkGroupSize.x) {
      const uvec4 pieces[] = IntegerPieces(unit);
      [[unroll]] for (uint i = 0; i < kIntegerUnitPieces; ++i) {
        StorePrepared(unit * kIntegerUnitPieces + i, pieces[i]);
      }
    }
    return;
  }
  const uint pieces = kArithmetic == kF32Arithmetic ? opened.vectors : units * kUnitPieces;
  for (uint i = Thread(); i < pieces; i += gl_WorkGroupSize.x) StorePrepared(i, FloatPiece(i));
}
