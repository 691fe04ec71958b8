// What matvec.comp and matmul.comp share, which includes everything that decides their bits.
//
// A dot product is cut into up to 16 segments of whole units, in a way that depends only on the
// matrix's width. Each segment starts from 0 and adds its terms in order, and then the segments are
// added from left to right. matvec.comp gives each segment a thread, and matmul.comp computes them
// one after the other.
#include "kernels/vulkan/decoders.glsl"

// Whether the result is SwiGlu of the two matrices' products. Otherwise only the first is read.
layout(constant_id = 2) const bool kGated = false;
// Whether the last unit runs past the end of a row.
layout(constant_id = 3) const bool kRagged = false;

layout(local_size_x = kThreads) in;
PUSH_CONSTANTS(LinearArgs)
layout(binding = 1) readonly buffer X { vec4 x[]; };
layout(binding = 4) writeonly buffer Result { float result[]; };
layout(binding = 5) readonly buffer FirstBias { float first_bias[]; };
layout(binding = 6) readonly buffer SecondBias { float second_bias[]; };
layout(binding = 7) readonly buffer Residual { float residual[]; };

// The first unit of a segment, and the end of the one before.
uint SegmentStart(uint segment) {
  return min(segment * args.segment_units, CeilDiv(args.depth, kUnitValues));
}

// Past the end of a row the weights are 0, so repeating the row's last inputs there is harmless.
vec4 Input(uint row, uint vector) {
  const uint vectors = args.depth / 4;
  return x[row * vectors + (kRagged ? min(vector, vectors - 1) : vector)];
}

// Here and below, `column` counts from the slab's first. Threads past the last column repeat it,
// and Finish drops their results.
WeightRow WeightsOf(bool is_second, uint column) {
  const uint row = min(column, args.columns - 1);
  return is_second ? WeightRowAt(true, args.second, row) : WeightRowAt(false, args.first, row);
}

vec2 BiasesOf(uint column) {
  vec2 biases = vec2(0);
  if (column >= args.columns) return biases;
  if (args.has_first_bias != 0) biases.x = first_bias[args.first_column + column];
  if (kGated && args.has_second_bias != 0) biases.y = second_bias[args.first_column + column];
  return biases;
}

// Applies the biases and the gate or residual, and stores the result. `sums` and `biases` have one
// component for each matrix.
void Finish(uint row, uint column, vec2 sums, vec2 biases) {
  if (column >= args.columns) return;
  const uint at = row * args.width + args.first_column + column;
  float value = Plus(sums.x, biases.x);
  if (kGated) {
    value = SwiGlu(value, Plus(sums.y, biases.y));
  } else if (args.has_residual != 0) {
    value = Plus(residual[at], value);
  }
  result[at] = value;
}
