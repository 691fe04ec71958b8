// What lora_shrink.comp and lora_expand.comp share. kernels/lora.h describes the operands.

PUSH_CONSTANTS(LoraArgs)
layout(binding = 1) readonly buffer Matrices { uint matrices[]; };
layout(binding = 2) readonly buffer Ranges { float ranges[]; };

struct LoraRange {
  uint first_row, rank, first_value;
};

LoraRange RangeOf(uint row) {
  const int adapter = RowAt(row).adapter;
  if (adapter < 0) return LoraRange(0, 0, 0);
  const uint at = 3 * adapter;
  return LoraRange(uint(ranges[at]), uint(ranges[at + 1]), uint(ranges[at + 2]));
}

float WeightAt(uint matrix_row, uint column) {
  const uint at = matrix_row * args.width + column;
  if (args.encoding == kF32) return uintBitsToFloat(matrices[at]);
  const uint bits = matrices[at / 2] >> (at % 2 * 16);
  if (args.encoding == kBf16) return uintBitsToFloat(bits << 16);
  // A card may flush F16's subnormal numbers, among which an adapter's small weights lie.
  const float subnormal = float(bits & 0x3ffu) / ((bits & 0x8000u) != 0 ? -16777216.0 : 16777216.0);
  return (bits & 0x7c00u) == 0 ? subnormal : unpackHalf2x16(bits).x;
}
