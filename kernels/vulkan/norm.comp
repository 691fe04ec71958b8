#version 450
// RMS norm. One workgroup normalises one "run" of the weight's width: a whole row, or a head.
#include "kernels/vulkan/common.glsl"

layout(local_size_x_id = 0) in;
PUSH_CONSTANTS(NormArgs)
layout(binding = 1) readonly buffer X { vec4 x[]; };
layout(binding = 2) readonly buffer Weight { vec4 weight[]; };
layout(binding = 3) writeonly buffer Result { vec4 result[]; };

#include "kernels/vulkan/reduce.glsl"

void main() {
  if (Workgroup() >= CountOf(args.section) * args.runs) return;
  const uint vectors = args.width / 4;
  const uint start = Workgroup() * vectors;
  float squares = 0;
  for (uint i = Thread(); i < vectors; i += gl_WorkGroupSize.x) {
    const vec4 values = x[start + i];
    squares = Accumulate(squares, values, values);
  }
  const float scale = inversesqrt(WorkgroupSum(squares) / args.width + args.epsilon);
  for (uint i = Thread(); i < vectors; i += gl_WorkGroupSize.x) {
    result[start + i] = x[start + i] * scale * weight[i];
  }
}
