#version 450
// Copies the rows that are sampled. A thread copies one number.
#include "kernels/vulkan/common.glsl"

layout(local_size_x = kThreads) in;
PUSH_CONSTANTS(GatherArgs)
layout(binding = 1) readonly buffer X { float x[]; };
layout(binding = 2) writeonly buffer Result { float result[]; };

void main() {
  const uint at = Workgroup() * kThreads + Thread();
  if (at / args.width >= CountOf(kStepOutputs)) return;
  const uint row = step_words[StartOf(kStepOutputs) + at / args.width * kOutputWords];
  result[at] = x[row * args.width + at % args.width];
}
