// The part of matrix_matmul.comp that is particular to integers. Fragments of bytes give a group's
// exact dot products, which AddGroup then scales one by one.
//
// A fragment may be 32 deep where a group has only 16 weights. So such a line of weights is its
// first run, 16 zeros and its second run, and each of its two windows of 32 has one run beside the
// zeros.

// For each slot, lists with a number for each row or column. The inputs' are the steps and then
// each group's sums. The weights' are each group's scales and then each group's offsets.
shared float input_factors[kSlots * kStagedInputFactors * kTileRows];
shared float weight_factors[kSlots * kStagedWeightFactors * kTileColumns];

uint InputFactorAt(uint slot, uint list, uint row) {
  return (slot * kStagedInputFactors + list) * kTileRows + row;
}
uint WeightFactorAt(uint slot, uint list, uint column) {
  return (slot * kStagedWeightFactors + list) * kTileColumns + column;
}

const bool kUsesZeros = kHasShortGroups && kFragmentDepth > 16;
const uint kGroupFragments = kUsesZeros ? 1 : kUnitValues / kUnitGroups / kFragmentDepth;

void StageWeights(uint slot, uint column, WeightRow row, uint unit) {
  const Quantized decoded = DecodeQuantized(row, unit);
  const uint line = WeightLine(slot, column);
  StagePiece(line, 0, decoded.codes[0]);
  if (kUsesZeros) StagePiece(line, 1, uvec4(0));
  StagePiece(line, kUsesZeros ? 2 : 1, decoded.codes[1]);
  [[unroll]] for (uint group = 0; group < kUnitGroups; ++group) {
    weight_factors[WeightFactorAt(slot, group, column)] = decoded.scales[group];
    if (!kHasOffsets) continue;
    weight_factors[WeightFactorAt(slot, 2 + group, column)] = decoded.offsets[group];
  }
}

void StageInput(uint slot, uint row, uint piece, uvec4 bits) {
  if (piece < 2) {
    StagePiece(InputLine(slot, row), piece, bits);
    return;
  }
  const vec4 factors = uintBitsToFloat(bits);
  input_factors[InputFactorAt(slot, 0, row)] = factors.x;
  [[unroll]] for (uint group = 0; kHasOffsets && group < kUnitGroups; ++group) {
    input_factors[InputFactorAt(slot, 1 + group, row)] = InputSumOf(factors, group);
  }
}

Sums LoadInputFactors(uint slot, uint list, uint fragment) {
  Sums factors;
  coopMatLoad(factors, input_factors, InputFactorAt(slot, list, own_row + fragment * kFragmentRows),
              0, kColumnMajor);
  return factors;
}

Sums LoadWeightFactors(uint slot, uint list, uint fragment) {
  Sums factors;
  coopMatLoad(factors, weight_factors,
              WeightFactorAt(slot, list, own_column + fragment * kFragmentColumns), 0, kRowMajor);
  return factors;
}

void AddStagedGroup(uint slot, uint group) {
  const uint weights_pair = 2 * group, inputs_pair = kUsesZeros ? 0 : 2 * group;
  RightFragment weights[kColumnFragments * kGroupFragments];
  Sums scales[kColumnFragments];
  Sums offsets[kColumnFragments];
  [[unroll]] for (uint c = 0; c < kColumnFragments; ++c) {
    [[unroll]] for (uint k = 0; k < kGroupFragments; ++k) {
      weights[c * kGroupFragments + k] = LoadWeights(slot, c, weights_pair + k * kFragmentPairs);
    }
    scales[c] = LoadWeightFactors(slot, group, c);
    offsets[c] = kHasOffsets ? LoadWeightFactors(slot, 2 + group, c) : Zeros(float);
  }
  [[unroll]] for (uint r = 0; r < kRowFragments; ++r) {
    LeftFragment inputs[kGroupFragments];
    [[unroll]] for (uint k = 0; k < kGroupFragments; ++k) {
      inputs[k] = LoadInputs(slot, r, inputs_pair + k * kFragmentPairs);
    }
    const Sums steps = LoadInputFactors(slot, 0, r);
    const Sums input_sums = kHasOffsets ? LoadInputFactors(slot, 1 + group, r) : Zeros(float);
    [[unroll]] for (uint c = 0; c < kColumnFragments; ++c) {
      FragmentOf(int) exact = Zeros(int);
      [[unroll]] for (uint k = 0; k < kGroupFragments; ++k) {
        exact = coopMatMulAdd(inputs[k], weights[c * kGroupFragments + k], exact);
      }
      const Sums dots = ToSums(exact);
      const uint at = r * kColumnFragments + c;
      [[unroll]] for (uint i = 0; i < dots.length(); ++i) {
        sums[at][i] =
            AddGroup(sums[at][i], dots[i], scales[c][i], offsets[c][i], steps[i], input_sums[i]);
      }
    }
  }
}

void AddUnit(uint slot) {
  [[dont_unroll]] for (uint group = 0; group < kUnitGroups; ++group) AddStagedGroup(slot, group);
}

// The sums already have their scales.
vec2 Rescale(vec2 both, uint row, uint column) { return both; }
