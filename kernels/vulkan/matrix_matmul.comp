#version 450
// Linear on cooperative matrices, in F16 or, with INTEGERS defined, in signed bytes.
//
// A workgroup stages a few units of its tile in shared memory, and each subgroup adds them to its
// own part of the tile. A tile of few rows has too few fragments to keep a card busy, so its
// subgroups form several slices, which each take another segment.
#include "kernels/vulkan/common.glsl"
#include "kernels/vulkan/fragments.glsl"
#include "kernels/vulkan/linear.glsl"
#include "kernels/vulkan/staging.glsl"

// A slice's subgroups cut the tile into this many parts down, and the rest across.
layout(constant_id = 12) const uint kRowParts = 1;
const uint kSliceSubgroups = gl_WorkGroupSize.x / kLanes / kSlices;
const uint kColumnParts = kSliceSubgroups / kRowParts;
const uint kPartRows = kTileRows / kRowParts, kPartColumns = kTileColumns / kColumnParts;
const uint kRowFragments = kPartRows / kFragmentRows;
const uint kColumnFragments = kPartColumns / kFragmentColumns;

// A "line" is a unit of one row or column, padded so that neighbouring lines fall in other banks.
// Sizes are in pairs of words, which is the depth of the smallest fragment.
#ifdef INTEGERS
const uint kLinePairs = kStagedIntegerBytes / 8, kFragmentPairs = kFragmentDepth / 8;
#else
const uint kLinePairs = kStagedF16Bytes / 8, kFragmentPairs = kFragmentDepth / 4;
#endif
const uint kLinesPairs = kSlots * (kTileRows + kTileColumns) * kLinePairs;
// Between batches, the same memory holds a "band" for each slice: one row of fragments from each of
// its subgroups.
const uint kBandRows = kRowParts * kFragmentRows, kBandPairs = kBandRows * kTileColumns / 2;
shared uvec2 staged[kLinesPairs > kSlices * kBandPairs ? kLinesPairs : kSlices * kBandPairs];

// These variables have the same values throughout a subgroup.
uint slice, row_part, own_row, own_column;
Sums sums[kRowFragments * kColumnFragments];  // Of the slice's present segment.
Sums totals[kRowFragments * kColumnFragments];

uint InputLine(uint slot, uint row) {
  return (slot * (kTileRows + kTileColumns) + row) * kLinePairs;
}
uint WeightLine(uint slot, uint column) { return InputLine(slot, kTileRows + column); }

void StagePiece(uint line, uint piece, uvec4 bits) {
  staged[line + 2 * piece] = bits.xy;
  staged[line + 2 * piece + 1] = bits.zw;
}

// `pair` is where the fragment starts within its lines.
LeftFragment LoadInputs(uint slot, uint fragment, uint pair) {
  LeftFragment inputs;
  coopMatLoad(inputs, staged, InputLine(slot, own_row + fragment * kFragmentRows) + pair,
              kLinePairs, kRowMajor);
  return inputs;
}

RightFragment LoadWeights(uint slot, uint fragment, uint pair) {
  RightFragment weights;
  coopMatLoad(weights, staged, WeightLine(slot, own_column + fragment * kFragmentColumns) + pair,
              kLinePairs, kColumnMajor);
  return weights;
}

#ifdef INTEGERS
#include "kernels/vulkan/integer_fragments.glsl"
#else
void StageWeights(uint slot, uint column, WeightRow row, uint unit) {
  const uvec4 pieces[] = DecodeToF16(row, unit);
  [[unroll]] for (uint i = 0; i < kF16UnitPieces; ++i) {
    StagePiece(WeightLine(slot, column), i, pieces[i]);
  }
}

void StageInput(uint slot, uint row, uint piece, uvec4 bits) {
  StagePiece(InputLine(slot, row), piece, bits);
}

void AddUnit(uint slot) {
  [[unroll]] for (uint pair = 0; pair < 2 * kF16UnitPieces; pair += kFragmentPairs) {
    RightFragment weights[kColumnFragments];
    [[unroll]] for (uint c = 0; c < kColumnFragments; ++c) weights[c] = LoadWeights(slot, c, pair);
    [[unroll]] for (uint r = 0; r < kRowFragments; ++r) {
      const LeftFragment inputs = LoadInputs(slot, r, pair);
      [[unroll]] for (uint c = 0; c < kColumnFragments; ++c) {
        const uint at = r * kColumnFragments + c;
        sums[at] = coopMatMulAdd(inputs, weights[c], sums[at]);
      }
    }
  }
}

// Undoes the scaling by which the row and the two columns became F16.
vec2 Rescale(vec2 both, uint row, uint column) {
  const uint last_piece = InputStart(row) + PreparedRowPieces(args.depth) - 1;
  const float of_input =
      kOwnInputUnits > 0 ? opened.f16_factor : uintBitsToFloat(prepared[last_piece].x);
  precise vec2 scaled =
      both * vec2(F16FactorOf(WeightsOf(false, column)), F16FactorOf(WeightsOf(kGated, column))) *
      of_input;
  return scaled;
}
#endif

// Where one of this subgroup's fragments lies in a slice's band.
uint PlaceInBand(uint band, uint fragment) {
  const uint column = own_column + fragment * kFragmentColumns;
  return band * kBandPairs + (row_part * kFragmentRows * kTileColumns + column) / 2;
}

void AddToTotal(uint at, Sums segment) {
  [[unroll]] for (uint i = 0; i < segment.length(); ++i) {
    totals[at][i] = Plus(totals[at][i], segment[i]);
  }
}

// Adds the slices' segments, in order, to the totals of the first slice.
void AddSegments() {
  [[unroll]] for (uint r = 0; r < kRowFragments; ++r) {
    const uint first = r * kColumnFragments;
    [[unroll]] for (uint c = 0; c < kColumnFragments; ++c) {
      if (slice == 0) {
        AddToTotal(first + c, sums[first + c]);
      } else {
        coopMatStore(sums[first + c], staged, PlaceInBand(slice, c), kTileColumns / 2, kRowMajor);
      }
    }
    if (kSlices == 1) continue;
    barrier();
    for (uint other = 1; slice == 0 && other < kSlices; ++other) {
      [[unroll]] for (uint c = 0; c < kColumnFragments; ++c) {
        Sums segment;
        coopMatLoad(segment, staged, PlaceInBand(other, c), kTileColumns / 2, kRowMajor);
        AddToTotal(first + c, segment);
      }
    }
    barrier();
  }
}

float TotalInBand(uint index) { return uintBitsToFloat(staged[index / 2][index % 2]); }

// Finishes the band that has row `fragment` of each subgroup's fragments.
void FinishBand(uint fragment) {
  for (uint item = Thread(); item < kBandRows * kResultColumns; item += gl_WorkGroupSize.x) {
    const uint band_row = item / kResultColumns;
    const uint row =
        band_row / kFragmentRows * kPartRows + fragment * kFragmentRows + band_row % kFragmentRows;
    if (row >= tile.rows) break;
    const uint at = band_row * kTileColumns + item % kResultColumns;
    const uint column = tile.first_column + item % kResultColumns;
    const vec2 both = vec2(TotalInBand(at), kGated ? TotalInBand(at + kResultColumns) : 0);
    Finish(row, column, Rescale(both, row, column), BiasesOf(column));
  }
}

void main() {
  LocateTile(kResultColumns);
  if (tile.rows == 0) return;
  PrepareDecoders();
  if (kOwnInputUnits > 0) OpenRow(InputRow(0), args.depth, args.epsilon);
  slice = kSlices > 1 ? gl_SubgroupID / kSliceSubgroups : 0;
  row_part = gl_SubgroupID % kSliceSubgroups / kColumnParts;
  own_row = row_part * kPartRows;
  own_column = gl_SubgroupID % kColumnParts * kPartColumns;

  [[unroll]] for (uint i = 0; i < totals.length(); ++i) totals[i] = Zeros(float);
  for (uint segment = 0; segment < args.segments; segment += kSlices) {
    [[unroll]] for (uint i = 0; i < sums.length(); ++i) sums[i] = Zeros(float);
    // No later segment is longer than the first slice's.
    for (Batch batch = Batch(segment, 0); IsFilled(batch, 0); batch.units_done += kUnitsAtOnce) {
      Stage(batch);
      barrier();
      [[dont_unroll]] for (uint i = 0; i < kUnitsAtOnce; ++i) {
        const uint slot = slice * kUnitsAtOnce + i;
        if (own_row >= tile.rows || !IsFilled(batch, slot)) break;
        AddUnit(slot);
      }
      barrier();
    }
    AddSegments();
  }

  [[unroll]] for (uint r = 0; r < kRowFragments; ++r) {
    [[unroll]] for (uint c = 0; c < kColumnFragments; ++c) {
      if (slice > 0) continue;
      coopMatStore(totals[r * kColumnFragments + c], staged, PlaceInBand(0, c), kTileColumns / 2,
                   kRowMajor);
    }
    barrier();
    FinishBand(r);
    barrier();
  }
}
