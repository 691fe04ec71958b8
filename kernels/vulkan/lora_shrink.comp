#version 450
// LoraShrink (see engine/graph/ops.h). A workgroup computes one value.
#include "kernels/vulkan/common.glsl"

layout(local_size_x = kShrinkThreads) in;

#include "kernels/vulkan/lora.glsl"
#include "kernels/vulkan/reduce.glsl"

layout(binding = 3) readonly buffer X { float x[]; };
layout(binding = 4) readonly buffer Scales { float scales[]; };
layout(binding = 5) writeonly buffer Result { float result[]; };

void main() {
  const uint row = Workgroup() / args.shrunk_width, rank = Workgroup() % args.shrunk_width;
  if (row >= CountOf(kStepRows)) return;
  const LoraRange range = RangeOf(row);
  precise float sum = 0;
  if (rank < range.rank) {
    for (uint column = Thread(); column < args.width; column += kShrinkThreads) {
      sum = fma(x[row * args.width + column], WeightAt(range.first_row + rank, column), sum);
    }
    sum = scales[range.first_row + rank] * WorkgroupSum(sum);
  }
  if (Thread() == 0) result[Workgroup()] = sum;
}
