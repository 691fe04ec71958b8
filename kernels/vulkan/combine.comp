#version 450
// Combine (see engine/graph/ops.h). A thread computes one value.
#include "kernels/vulkan/common.glsl"

layout(local_size_x = kThreads) in;
PUSH_CONSTANTS(CombineArgs)
layout(binding = 1) readonly buffer X { float x[]; };
layout(binding = 2) readonly buffer Routes { float routes[]; };
layout(binding = 3) writeonly buffer Result { float result[]; };

void main() {
  const uint at = Workgroup() * kThreads + Thread();
  const uint row = at / args.width;
  if (row >= CountOf(kStepRows)) return;
  precise float sum = 0;
  for (uint rank = 0; rank < args.chosen; ++rank) {
    sum = fma(routes[(2 * row + 1) * args.chosen + rank],
              x[(row * args.chosen + rank) * args.width + at % args.width], sum);
  }
  result[at] = sum;
}
