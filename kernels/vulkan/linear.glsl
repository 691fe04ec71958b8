// What the matmul shaders share, which includes the order of their additions.
//
// A dot product is cut into up to kMaxSegments segments of whole units, in a way that depends only
// on the matrix's width. Each segment starts from 0 and adds its units in order, and then the
// segments are added from left to right. A shader may compute the segments side by side or one
// after the other, so all shaders and tiles of one arithmetic give the same bits.
layout(local_size_x_id = 3) in;

#include "kernels/vulkan/decoders.glsl"
#include "kernels/vulkan/gating.glsl"
#include "kernels/vulkan/input_rounding.glsl"
#include "kernels/vulkan/integer_products.glsl"

// Whether the result is a Gate of the two matrices' products. Otherwise only the first is read.
layout(constant_id = 4) const bool kGated = false;
// Whether the last unit runs past the end of a row of FP32 input.
layout(constant_id = 5) const bool kRagged = false;
// With experts, each matrix is a stack of them, and there is no residual.
layout(constant_id = 6) const uint kRouting = kNoExperts;
// If not 0, a tile has one row of at most this many units, which the workgroup prepares itself.
layout(constant_id = 7) const uint kOwnInputUnits = 0;
layout(constant_id = 8) const uint kTileRows = 64;
layout(constant_id = 9) const uint kUnitsAtOnce = 1;  // Of one segment.

PUSH_CONSTANTS(LinearArgs)
// If this were `readonly`, Mesa would delay the loads that staging.glsl makes early on purpose.
layout(binding = 1) buffer Prepared { uvec4 prepared[]; };
layout(binding = 4) buffer Result { float result[]; };
layout(binding = 5) readonly buffer FirstBias { float first_bias[]; };
layout(binding = 6) readonly buffer SecondBias { float second_bias[]; };
layout(binding = 7) readonly buffer Residual { float residual[]; };
layout(binding = 7) readonly buffer Sorted { uint sorted[]; };
layout(binding = 7) readonly buffer Routes { float routes[]; };

// A workgroup's part of the result.
struct Tile {
  uint first_row;  // With sorted choices, a word of `sorted`.
  uint rows;       // 0 if there is nothing to do.
  // Columns count from the slab's first weight row. An expert may begin before the slab, and its
  // columns there wrap around to numbers past the slab's end.
  uint first_column;
  uint result_offset;  // What a column adds to become a column of the result.
};
Tile tile;

void LocateTile(uint tile_columns) {
  const uint index = Workgroup() % args.row_tiles;
  const uint column = Workgroup() / args.row_tiles * tile_columns;
  tile = Tile(index * kTileRows, 0, column, args.first_column);
  if (kRouting == kNoExperts) {
    const uint live_rows = CountOf(args.section);
    if (tile.first_row >= live_rows || column >= args.columns) return;
    tile.rows = min(live_rows - tile.first_row, kTileRows);
    return;
  }
  if (column >= args.width || (kRouting == kSortedChoices && index >= sorted[0])) return;
  // One row's choices need no sorting, because each is a tile.
  const uint at = kFirstTileWord + index * kTileWords;
  const uint expert = kRouting == kSortedChoices ? sorted[at] : uint(routes[index]);
  const uint weight_row = expert * args.width + column;
  if (weight_row + tile_columns <= args.first_column) return;
  if (weight_row >= args.first_column + args.columns) return;
  const uvec2 rows =
      kRouting == kSortedChoices ? uvec2(sorted[at + 1], sorted[at + 2]) : uvec2(index, 1);
  const uint first_column = weight_row - args.first_column;
  tile = Tile(rows.x, rows.y, first_column, column - first_column);
}

// `row` counts from the tile's first. Past the last, that row is repeated.
uint ResultRow(uint row) {
  const uint place = tile.first_row + min(row, tile.rows - 1);
  return kRouting == kSortedChoices ? sorted[place] : place;
}

uint InputRow(uint row) {
  return kRouting == kNoExperts ? ResultRow(row) : ResultRow(row) / args.choices_per_input;
}

// Where a row of the tile starts in `prepared`.
uint InputStart(uint row) { return InputRow(row) * PreparedRowPieces(args.depth); }

// The first unit of a segment, and the end of the one before.
uint SegmentStart(uint segment) {
  return min(segment * args.segment_units, CeilDiv(args.depth, kUnitValues));
}

// The index of a unit's piece in its prepared row. Past the end of a row the weights are 0, so
// repeating the row's last inputs there is harmless.
uint InputPieceIndex(uint unit, uint piece) {
  const uint index = unit * kUnitPieces + piece;
  return kRagged ? min(index, args.depth / 4 - 1) : index;
}

// Here and below, `column` is as in Tile. Threads past the slab's last column repeat it,
// and Finish drops their results.
WeightRow WeightsOf(bool is_second, uint column) {
  return WeightRowAt(is_second, args.weights, min(column, args.columns - 1));
}

vec2 BiasesOf(uint column) {
  vec2 biases = vec2(0);
  if (column >= args.columns) return biases;
  if (args.has_first_bias != 0) biases.x = first_bias[args.first_column + column];
  if (kGated && args.has_second_bias != 0) biases.y = second_bias[args.first_column + column];
  return biases;
}

// Applies the biases and the gate or residual, and stores the result. `row` counts from the tile's
// first. `sums` and `biases` have one component for each matrix.
void Finish(uint row, uint column, vec2 sums, vec2 biases) {
  if (column >= args.columns || column + tile.result_offset >= args.width) return;
  const uint at = ResultRow(row) * args.width + column + tile.result_offset;
  float value = Plus(sums.x, biases.x);
  if (kGated) {
    value = Gate(args.gating, value, Plus(sums.y, biases.y));
  } else if (args.epilogue == kAddResidual) {
    value = Plus(residual[at], value);
  } else if (args.epilogue == kGateResult) {
    value = Gate(args.gating, result[at], value);
  }
  result[at] = value;
}
