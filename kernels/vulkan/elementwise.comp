#version 450
// Scale, and SwiGlu or Add where it is not fused into a Linear. A thread computes one value.
#include "kernels/vulkan/common.glsl"

layout(local_size_x = kThreads) in;
PUSH_CONSTANTS(ElementwiseArgs)
layout(binding = 1) readonly buffer A { float a[]; };
layout(binding = 2) readonly buffer B { float b[]; };
layout(binding = 3) writeonly buffer Result { float result[]; };

void main() {
  const uint at = Workgroup() * kThreads + Thread();
  if (at >= CountOf(args.section) * args.width) return;
  if (args.operation == kScaleOperation) {
    result[at] = args.factor * a[at];
  } else {
    result[at] = args.operation == kGateOperation ? SwiGlu(a[at], b[at]) : a[at] + b[at];
  }
}
