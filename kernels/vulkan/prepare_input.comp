#version 450
// Prepares a matmul's input, as input_rounding.glsl describes. With a norm and FP32, it is RmsNorm.
// A workgroup takes one input: a whole row, a head, or what one of a row's experts gets.
#include "kernels/vulkan/common.glsl"

layout(local_size_x_id = 0) in;
#include "kernels/vulkan/input_rounding.glsl"

PUSH_CONSTANTS(PrepareInputArgs)
layout(binding = 2) writeonly buffer Result { uvec4 result[]; };

void StorePrepared(uint piece, uvec4 bits) {
  result[Workgroup() * PreparedRowPieces(args.depth) + piece] = bits;
}

void main() {
  if (Workgroup() >= CountOf(args.section) * args.inputs) return;
  OpenRow(Workgroup(), args.depth, args.epsilon);
  PrepareRow();
  if (kArithmetic == kF16Arithmetic && Thread() == 0) {
    StorePrepared(PreparedRowPieces(args.depth) - 1, floatBitsToUint(vec4(opened.f16_factor)));
  }
}
