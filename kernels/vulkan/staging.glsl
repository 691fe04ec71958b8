// How the tiled matmuls fill shared memory with the next few units of their inputs and weights.
//
// A workgroup is divided into slices, which compute that many consecutive segments side by side.
// Shared memory has a slot for each of a slice's kUnitsAtOnce units.

// The rows of weights in a tile. With a gate, the second half come from the second matrix.
layout(constant_id = 10) const uint kTileColumns = 128;
layout(constant_id = 11) const uint kSlices = 1;

const uint kResultColumns = kGated ? kTileColumns / 2 : kTileColumns;
const uint kSlots = kSlices * kUnitsAtOnce;

// The shader that includes this file lays out shared memory. Rows and columns count within the
// tile.
void StageWeights(uint slot, uint column, WeightRow weights, uint unit);
void StageInput(uint slot, uint row, uint piece, uvec4 bits);

// The units in the slots.
struct Batch {
  uint first_segment;  // That of the first slice.
  uint units_done;     // In each segment.
};

uint UnitIn(Batch batch, uint slot) {
  return (batch.first_segment + slot / kUnitsAtOnce) * args.segment_units + batch.units_done +
         slot % kUnitsAtOnce;
}

// A slot is empty past the end of its segment.
bool IsFilled(Batch batch, uint slot) {
  return UnitIn(batch, slot) < SegmentStart(batch.first_segment + slot / kUnitsAtOnce + 1);
}

void StageAllWeights(Batch batch) {
  const uint kMatrixUnits = kSlots * kResultColumns;
  [[unroll]] for (uint done = 0; done < kSlots * kTileColumns; done += gl_WorkGroupSize.x) {
    const uint item = done + Thread();
    const uint slot = item % kMatrixUnits / kResultColumns, column = item % kResultColumns;
    if (item >= kSlots * kTileColumns || !IsFilled(batch, slot)) continue;
    if (kGated && item >= kMatrixUnits) {
      StageWeights(slot, kResultColumns + column, WeightsOf(true, tile.first_column + column),
                   UnitIn(batch, slot));
    } else {
      StageWeights(slot, column, WeightsOf(false, tile.first_column + column), UnitIn(batch, slot));
    }
  }
}

// A tile that prepares its own input has one row. Its other rows are left as they were.
const uint kStagedRows = kOwnInputUnits > 0 ? 1 : kTileRows;
const uint kRowPieces = kSlots * kUnitPieces;
const uint kThreadPieces = (kStagedRows * kRowPieces + gl_WorkGroupSize.x - 1) / gl_WorkGroupSize.x;

// The row, slot and piece of one of this thread's pieces of input.
uvec3 PlaceOfInput(uint i) {
  const uint item = i * gl_WorkGroupSize.x + Thread();
  return uvec3(item / kRowPieces, item % kRowPieces / kUnitPieces, item % kUnitPieces);
}

// The inputs are loaded first and stored last, so that they arrive together with the weights. That
// takes loads without branches, so spare rows and empty slots repeat others, and are then ignored.
void Stage(Batch batch) {
  uvec4 pieces[kThreadPieces];
  [[unroll]] for (uint i = 0; i < kThreadPieces; ++i) {
    const uvec3 place = PlaceOfInput(i);
    const uint unit = min(UnitIn(batch, place.y), CeilDiv(args.depth, kUnitValues) - 1);
    const uint index = InputPieceIndex(unit, place.z);
    if (kOwnInputUnits == 0) {
      pieces[i] = prepared[InputStart(place.x) + index];
    } else if (place.x == 0) {
      pieces[i] = FloatPiece(index);
    }
  }
  StageAllWeights(batch);
  [[unroll]] for (uint i = 0; i < kThreadPieces; ++i) {
    const uvec3 place = PlaceOfInput(i);
    if (place.x < kStagedRows) StageInput(place.y, place.x, place.z, pieces[i]);
  }
}
