#version 450
// Linear for many rows, which is bound by arithmetic, in FP32 or integers and without cooperative
// matrices. A workgroup stages a few units of its tile's inputs and decoded weights in shared
// memory, and each thread adds to the sums of a few rows by 4 columns. There is one slice.
#include "kernels/vulkan/common.glsl"
#include "kernels/vulkan/linear.glsl"
#include "kernels/vulkan/staging.glsl"

const uint kColumnThreads = kTileColumns / 4;  // Also how far apart a thread's columns are.
const uint kThreadRows = (kTileRows * kColumnThreads + gl_WorkGroupSize.x - 1) / gl_WorkGroupSize.x;

// Integer weights have the pieces of a Quantized: two of codes, and one of scales and offsets.
shared uvec4 weights[kSlots * kUnitPieces][kTileColumns];
// The padding spreads stores over the banks.
shared uvec4 inputs[kSlots * kUnitPieces][kTileRows + 1];

uint own_row, own_column;
vec4 sums[kThreadRows];

void StageWeights(uint slot, uint column, WeightRow row, uint unit) {
  const uint first = slot * kUnitPieces;
  if (kArithmetic == kIntegerArithmetic) {
    const Quantized decoded = DecodeQuantized(row, unit);
    weights[first][column] = decoded.codes[0];
    weights[first + 1][column] = decoded.codes[1];
    weights[first + 2][column] = floatBitsToUint(vec4(decoded.scales, decoded.offsets));
  } else {
    vec4 values[kUnitVectors];
    DecodeFloats(row, unit, values);
    [[unroll]] for (uint i = 0; i < kUnitVectors; ++i) {
      weights[first + i][column] = floatBitsToUint(values[i]);
    }
  }
}

void StageInput(uint slot, uint row, uint piece, uvec4 bits) {
  inputs[slot * kUnitPieces + piece][row] = bits;
}

// A staged piece of each of this thread's columns.
uvec4[4] OwnWeights(uint piece) {
  uvec4 columns[4];
  [[unroll]] for (uint c = 0; c < 4; ++c) {
    columns[c] = weights[piece][own_column + c * kColumnThreads];
  }
  return columns;
}

void AddFloatUnit(uint first_piece) {
  [[dont_unroll]] for (uint piece = first_piece; piece < first_piece + kUnitVectors; ++piece) {
    const uvec4 columns[4] = OwnWeights(piece);
    [[unroll]] for (uint r = 0; r < kThreadRows; ++r) {
      const vec4 row = uintBitsToFloat(inputs[piece][own_row + r]);
      [[unroll]] for (uint c = 0; c < 4; ++c) {
        sums[r][c] = Accumulate(sums[r][c], uintBitsToFloat(columns[c]), row);
      }
    }
  }
}

void AddIntegerUnit(uint first_piece) {
  const uvec4 weight_factors[4] = OwnWeights(first_piece + 2);
  [[unroll]] for (uint group = 0; group < kUnitGroups; ++group) {
    const uint piece = first_piece + group;
    const uvec4 first_runs[4] = OwnWeights(piece), second_runs[4] = OwnWeights(piece + 1);
    [[unroll]] for (uint r = 0; r < kThreadRows; ++r) {
      const uvec4 first_run = inputs[piece][own_row + r];
      const uvec4 second_run = inputs[piece + 1][own_row + r];
      const vec4 factors = uintBitsToFloat(inputs[first_piece + 2][own_row + r]);
      [[unroll]] for (uint c = 0; c < 4; ++c) {
        ExactSum codes_dot = AddRunProducts(0, first_runs[c], first_run);
        if (!kHasShortGroups) codes_dot = AddRunProducts(codes_dot, second_runs[c], second_run);
        const vec4 own = uintBitsToFloat(weight_factors[c]);
        sums[r][c] = AddGroup(sums[r][c], codes_dot, own[group], own[2 + group], factors.x,
                              InputSumOf(factors, group));
      }
    }
  }
}

void main() {
  LocateTile(kResultColumns);
  if (tile.rows == 0) return;
  PrepareDecoders();
  own_row = Thread() / kColumnThreads * kThreadRows;
  own_column = Thread() % kColumnThreads;

  precise vec4 totals[kThreadRows];
  [[unroll]] for (uint r = 0; r < kThreadRows; ++r) totals[r] = vec4(0);
  for (uint segment = 0; segment < args.segments; ++segment) {
    [[unroll]] for (uint r = 0; r < kThreadRows; ++r) sums[r] = vec4(0);
    for (Batch batch = Batch(segment, 0); IsFilled(batch, 0); batch.units_done += kUnitsAtOnce) {
      Stage(batch);
      barrier();
      [[dont_unroll]] for (uint slot = 0; slot < kSlots; ++slot) {
        if (own_row >= tile.rows || !IsFilled(batch, slot)) break;
        if (kArithmetic == kIntegerArithmetic) {
          AddIntegerUnit(slot * kUnitPieces);
        } else {
          AddFloatUnit(slot * kUnitPieces);
        }
      }
      barrier();
    }
    [[unroll]] for (uint r = 0; r < kThreadRows; ++r) totals[r] += sums[r];
  }

  // With a gate, a thread's last two columns are the second matrix's.
  [[dont_unroll]] for (uint c = 0; c < kResultColumns / kColumnThreads; ++c) {
    const uint column = tile.first_column + own_column + c * kColumnThreads;
    const vec2 biases = BiasesOf(column);
    [[unroll]] for (uint r = 0; r < kThreadRows; ++r) {
      const vec2 both = vec2(totals[r][c], totals[r][c | 2]);
      if (own_row + r < tile.rows) Finish(own_row + r, column, both, biases);
    }
  }
}
