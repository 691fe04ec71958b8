#version 450
// RoPE, after a head norm if there is one.
#include "kernels/vulkan/common.glsl"
#include "kernels/vulkan/heads.glsl"

layout(binding = 4) writeonly buffer Result { float result[]; };

void main() {
  const uint row = Workgroup() / args.heads;
  if (row >= CountOf(kStepRows)) return;
  const vec2 pair = TransformPair(RowAt(row).position);
  if (Thread() >= args.head_size / 2) return;
  const uint at = Workgroup() * args.head_size + Thread();
  result[at] = pair.x;
  result[at + args.head_size / 2] = pair.y;
}
