#version 450
// Permute (see engine/graph/ops.h). A thread copies one number.
#include "kernels/vulkan/common.glsl"

layout(local_size_x = kThreads) in;
PUSH_CONSTANTS(PermuteArgs)
layout(binding = 1) readonly buffer X { float x[]; };
layout(binding = 2) readonly buffer Order { float order[]; };
layout(binding = 3) readonly buffer Routes { float routes[]; };
layout(binding = 4) writeonly buffer Result { float result[]; };

void main() {
  const uint at = Workgroup() * kThreads + Thread();
  const uint choice = at / args.depth;
  const uint row = choice / args.chosen, rank = choice % args.chosen;
  if (row >= CountOf(args.section)) return;
  const uint expert = args.has_routes != 0 ? uint(routes[2 * row * args.chosen + rank]) : 0;
  const uint column = uint(order[expert * args.depth + at % args.depth]);
  result[at] = x[choice / args.choices_per_input * args.depth + column];
}
