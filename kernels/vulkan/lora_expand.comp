#version 450
// LoraExpand (see engine/graph/ops.h). A thread computes one value.
#include "kernels/vulkan/common.glsl"
#include "kernels/vulkan/lora.glsl"

layout(local_size_x = kThreads) in;
layout(binding = 3) readonly buffer Y { float y[]; };
layout(binding = 4) readonly buffer Shrunk { float shrunk[]; };
layout(binding = 5) writeonly buffer Result { float result[]; };

void main() {
  const uint at = Workgroup() * kThreads + Thread();
  const uint row = at / args.width;
  if (row >= CountOf(kStepRows)) return;
  const LoraRange range = RangeOf(row);
  precise float sum = y[at];
  for (uint i = 0; i < range.rank; ++i) {
    sum = fma(shrunk[row * args.shrunk_width + range.first_value + i],
              WeightAt(range.first_row + i, at % args.width), sum);
  }
  result[at] = sum;
}
