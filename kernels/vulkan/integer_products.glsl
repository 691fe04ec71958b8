// Products of quantised weights with inputs that were rounded to bytes.
//
// A group is 16 or 32 weights that share a scale. The dot product of its codes with the input's is
// an exact integer, so a cooperative matrix, a packed instruction and plain arithmetic all find the
// same one. Only AddGroup rounds, and every shader calls it for a row's groups in the same order.

const uint kUnitGroups = kHasShortGroups ? 2 : 1;

// `input_sum` is the sum of the group's rounded inputs.
float AddGroup(float sum, float codes_dot, float scale, float offset, float step, float input_sum) {
  precise float next = fma(codes_dot, scale * step, sum);
  if (kHasOffsets) next = fma(offset, input_sum, next);
  return next;
}

// `factors` is the third piece of a prepared unit.
float InputSumOf(vec4 factors, uint group) { return factors[kHasShortGroups ? 1 + group : 3]; }

#ifdef PACKED_DOT
#extension GL_EXT_spirv_intrinsics : require
#define ExactSum int

// OpSDot, on words of four bytes. GL_EXT_integer_dot_product would need a newer glslc.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019],
                  id = 4450) int SignedDot(uint a, uint b, spirv_literal int format);

int AddFourProducts(int sum, uint a, uint b) { return sum + SignedDot(a, b, 0); }
#else
// A group's sums stay below 2^24, so floats are exact, and older cards multiply them faster.
#define ExactSum float

float AddFourProducts(float sum, uint a, uint b) {
  return Accumulate(sum, UnpackSignedBytes(a), UnpackSignedBytes(b));
}
#endif

// Adds the dot product of two runs of 16 signed bytes.
ExactSum AddRunProducts(ExactSum sum, uvec4 a, uvec4 b) {
  [[unroll]] for (uint i = 0; i < 4; ++i) sum = AddFourProducts(sum, a[i], b[i]);
  return sum;
}
