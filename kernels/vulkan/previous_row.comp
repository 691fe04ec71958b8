#version 450
// PreviousRow (see engine/graph/ops.h). A thread takes one column of one sequence.
#include "kernels/vulkan/common.glsl"
#include "kernels/vulkan/state_span.glsl"

layout(local_size_x = kThreads) in;
PUSH_CONSTANTS(PreviousRowArgs)
layout(binding = 1) readonly buffer X { float x[]; };
layout(binding = 2) buffer States { float states[]; };
layout(binding = 3) writeonly buffer Result { float result[]; };

Span span;
uint column;

uint StateIndex(int state, uint row) {
  return (state * args.state_rows + row) * args.width + column;
}

// Row 0 is the one before the span's run.
float RunAt(uint row) {
  if (row > span.replayed) return x[(span.first_row + row - span.replayed - 1) * args.width + column];
  return span.source == kNoState ? 0 : states[StateIndex(span.source, row)];
}

void main() {
  const uint at = Workgroup() * kThreads + Thread();
  if (at / args.width >= CountOf(kStepRecurrentSpans)) return;
  span = SpanAt(at / args.width);
  column = at % args.width;
  for (uint r = 0; args.has_result != 0 && r < span.rows; ++r) {
    result[(span.first_row + r) * args.width + column] = RunAt(span.replayed + r);
  }
  if (args.has_x == 0) return;
  if (span.snapshot != kNoState) states[StateIndex(span.snapshot, 0)] = RunAt(span.snapshot_rows);
  // The target may be the source, of which only the first of these rows can come.
  const uint applied = span.replayed + span.rows - span.logged;
  for (uint r = 0; r <= span.logged; ++r) states[StateIndex(span.target, r)] = RunAt(applied + r);
}
