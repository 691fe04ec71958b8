// What the attention shaders and fold.comp share, so that all join chunks with the same arithmetic.

PUSH_CONSTANTS(AttentionArgs)
layout(binding = 1) writeonly buffer Result { vec4 result[]; };
layout(binding = 5) readonly buffer Sinks { float sinks[]; };

const float kLog2OfE = 1.44269504089;

// kStepTasks or kStepFolds, for this op's geometry.
uint OwnSection(uint section) { return section + args.geometry * kGeometrySections; }

// Four columns of one query's unnormalised attention over some positions. The softmax is in base 2.
struct Partial {
  float maximum;
  float sum;
  vec4 columns;
};

// The Partial of no positions. Its maximum is finite, so that folding two of them gives no NaN.
const Partial kEmpty = Partial(-1e30, 0, vec4(0));

// exp2(score - maximum). Exactly 1 at the maximum and exactly 0 far below it, however the device
// approximates exp2.
float WeightOf(float score, float maximum) {
  precise float gap = score - maximum;
  return mix(mix(exp2(gap), 0, gap < -126), 1, gap == 0);
}

// An empty total or chunk leaves the other exactly as it is.
Partial Fold(Partial total, Partial chunk) {
  const float maximum = max(total.maximum, chunk.maximum);
  const float old_scale = WeightOf(total.maximum, maximum);
  const float new_scale = WeightOf(chunk.maximum, maximum);
  precise float sum = total.sum * old_scale + chunk.sum * new_scale;
  precise vec4 columns = total.columns * old_scale + chunk.columns * new_scale;
  return Partial(maximum, sum, columns);
}

// A stored partial has, for each head, its columns and then a vector with its maximum and sum.
uint PartialAt(uint partial, uint head) {
  return (partial * args.kv_heads * args.group + head) * (args.head_size / 4 + 1);
}

// `total` has all of the query's positions. A sink joins it as a last chunk of one position.
void StoreResult(uint row, uint head, uint vector, Partial total) {
  if (args.has_sinks != 0) {
    precise float sink = sinks[head] * kLog2OfE;
    total = Fold(total, Partial(sink, 1, vec4(0)));
  }
  precise vec4 mean = total.columns / total.sum;
  result[(row * args.kv_heads * args.group + head) * (args.head_size / 4) + vector] = mean;
}
