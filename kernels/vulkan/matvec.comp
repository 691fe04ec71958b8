#version 450
// Linear for few rows, which is bound by reading the weights, in FP32 or integers. A thread takes
// one segment of one row of a panel, so 16 neighbours load 256 adjacent bytes and share their
// input. A workgroup has all the segments of one panel, or of several if the matrix is narrow.
#include "kernels/vulkan/common.glsl"
#include "kernels/vulkan/linear.glsl"

// A thread can use each input that it loads for two rows of weights: of the two matrices if there
// is a gate, and otherwise of two panels.
layout(constant_id = 10) const bool kPaired = false;
const bool kTwoPanels = kPaired && !kGated;
const uint kThreadPanels = kTwoPanels ? 2 : 1;

shared vec2 segment_sums[kTileRows * kThreads];
shared uvec4 own_input[kOwnInputUnits > 0 ? kOwnInputUnits * kUnitPieces : 1];

vec2 sums[kTileRows];  // This thread's sums for its segment.
uint input_starts[kTileRows];

void StorePrepared(uint piece, uvec4 bits) { own_input[piece] = bits; }

uvec4 InputPiece(uint row, uint unit, uint piece) {
  const uint index = InputPieceIndex(unit, piece);
  return kOwnInputUnits > 0 ? own_input[index] : prepared[input_starts[row] + index];
}

void AddFloatUnit(WeightRow a, WeightRow b, uint unit) {
  vec4 first[kUnitVectors], second[kUnitVectors];
  DecodeFloats(a, unit, first);
  if (kPaired) DecodeFloats(b, unit, second);
  [[unroll]] for (uint r = 0; r < kTileRows; ++r) {
    if (r > 0 && r >= tile.rows) continue;
    [[unroll]] for (uint i = 0; i < kUnitVectors; ++i) {
      const vec4 inputs = uintBitsToFloat(InputPiece(r, unit, i));
      sums[r].x = Accumulate(sums[r].x, first[i], inputs);
      if (kPaired) sums[r].y = Accumulate(sums[r].y, second[i], inputs);
    }
  }
}

float AddGroups(float sum, Quantized weights, uvec4 codes[2], vec4 factors) {
  [[unroll]] for (uint group = 0; group < kUnitGroups; ++group) {
    ExactSum codes_dot = AddRunProducts(0, weights.codes[group], codes[group]);
    if (!kHasShortGroups) codes_dot = AddRunProducts(codes_dot, weights.codes[1], codes[1]);
    sum = AddGroup(sum, codes_dot, weights.scales[group], weights.offsets[group], factors.x,
                   InputSumOf(factors, group));
  }
  return sum;
}

void AddIntegerUnit(WeightRow a, WeightRow b, uint unit) {
  const Quantized first = DecodeQuantized(a, unit), second = DecodeQuantized(b, unit);
  [[unroll]] for (uint r = 0; r < kTileRows; ++r) {
    if (r > 0 && r >= tile.rows) continue;
    const uvec4 codes[2] = {InputPiece(r, unit, 0), InputPiece(r, unit, 1)};
    const vec4 factors = uintBitsToFloat(InputPiece(r, unit, 2));
    sums[r].x = AddGroups(sums[r].x, first, codes, factors);
    if (kPaired) sums[r].y = AddGroups(sums[r].y, second, codes, factors);
  }
}

void main() {
  LocateTile(kThreads / args.segments * kThreadPanels);
  if (tile.rows == 0) return;
  PrepareDecoders();
  if (kOwnInputUnits > 0) {
    OpenRow(InputRow(0), args.depth, args.epsilon);
    PrepareRow();
    barrier();
  }
  const uint segment = Thread() / kPanelRows % args.segments;
  const uint panel = Thread() / kPanelRows / args.segments * kThreadPanels;
  const uint column = tile.first_column + panel * kPanelRows + Thread() % kPanelRows;

  const WeightRow a = WeightsOf(false, column);
  const WeightRow b = WeightsOf(kGated, kGated ? column : column + kPanelRows);
  [[unroll]] for (uint r = 0; r < kTileRows; ++r) {
    sums[r] = vec2(0);
    input_starts[r] = InputStart(r);
  }
  const uint end = SegmentStart(segment + 1) / kUnitsAtOnce;
  for (uint group = SegmentStart(segment) / kUnitsAtOnce; group < end; ++group) {
    [[unroll]] for (uint i = 0; i < kUnitsAtOnce; ++i) {
      if (kArithmetic == kIntegerArithmetic) {
        AddIntegerUnit(a, b, group * kUnitsAtOnce + i);
      } else {
        AddFloatUnit(a, b, group * kUnitsAtOnce + i);
      }
    }
  }
  [[unroll]] for (uint r = 0; r < kTileRows; ++r) segment_sums[r * kThreads + Thread()] = sums[r];
  barrier();

  // The threads that computed a column's segments divide its rows among them, to add the segments
  // up.
  for (uint row = segment; row < tile.rows; row += args.segments) {
    const uint first_sum = row * kThreads + Thread() - segment * kPanelRows;
    precise vec2 totals = vec2(0);
    for (uint s = 0; s < args.segments; ++s) totals += segment_sums[first_sum + s * kPanelRows];
    Finish(row, column, totals, BiasesOf(column));
    if (kTwoPanels) {
      Finish(row, column + kPanelRows, totals.yy, BiasesOf(column + kPanelRows));
    }
  }
}
