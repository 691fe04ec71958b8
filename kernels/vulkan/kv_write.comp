#version 450
// Stores one head of one row in the KV cache. The key first gets its norm and RoPE, if the op has
// them.
#include "kernels/vulkan/common.glsl"
#include "kernels/vulkan/heads.glsl"
#include "kernels/vulkan/kv_layout.glsl"

layout(binding = 4) readonly buffer Values { vec2 values[]; };
layout(binding = 5) writeonly buffer Pool { uint pool[]; };

shared float key[2 * gl_WorkGroupSize.x];
// The bits of the largest magnitude in the key, and in the value. As integers, NaN's are largest.
shared uint largest[2];

// Rounds to nearest and saturates. packHalf2x16 alone may round either way.
uint PackF16(vec2 pair) {
  const uvec2 bits = floatBitsToUint(pair);
  const uvec2 size = bits & 0x7fffffffu;
  uvec2 rounded = (min(size, floatBitsToUint(65504.0)) + 0xfffu + ((size >> 13) & 1u)) >> 13;
  rounded -= (127u - 15u) << 10;
  const uvec2 subnormal = uvec2(roundEven(min(abs(pair), 1.0) * 16777216.0));
  rounded = mix(rounded, subnormal, lessThan(size, uvec2((127u - 14u) << 23)));
  rounded = mix(rounded, uvec2(0x7e00), greaterThan(size, uvec2(0x7f800000)));  // NaN
  rounded |= (bits >> 16) & 0x8000u;
  return rounded.x | rounded.y << 16;
}

// This head's values 2 * index and 2 * index + 1.
vec2 ValuePair(uint index) { return values[Workgroup() * (args.head_size / 2) + index]; }

// A thread stores one word of the key and one of the value.
void StoreF16(KvOffsets offsets) {
  const uint i = Thread();
  if (i >= args.head_size / 2) return;
  pool[(offsets.key + i / 4 * kPageLength) * 4 + i % 4] = PackF16(vec2(key[2 * i], key[2 * i + 1]));
  pool[offsets.value * 2 + i] = PackF16(ValuePair(i));
}

uint LargerMagnitude(vec2 pair) {
  const uvec2 sizes = floatBitsToUint(pair) & 0x7fffffffu;
  return max(sizes.x, sizes.y);
}

// As StoreF16, and the first thread stores the scales. Every thread must call it.
void StoreFp8(KvOffsets offsets) {
  const uint i = Thread();
  if (i < args.head_size / 2) {
    atomicMax(largest[0], LargerMagnitude(vec2(key[2 * i], key[2 * i + 1])));
    atomicMax(largest[1], LargerMagnitude(ValuePair(i)));
  }
  barrier();
  if (i >= args.head_size / 4) return;

  // The exponents of Fp8CacheScale. A driver need not divide exactly, so the numbers are multiplied
  // by the scales' inverses.
  const uvec2 sizes = uvec2(largest[0], largest[1]);
  const ivec2 exponents = clamp(ivec2((sizes + 0x1fffffu) >> 23) - 127 - 8, -14, 7);
  const vec2 inverses = intBitsToFloat((127 - exponents) << 23);
  pool[(offsets.key + i / 2 * kPageLength) * 2 + i % 2] =
      PackE4m3(inverses.x * vec4(key[4 * i], key[4 * i + 1], key[4 * i + 2], key[4 * i + 3]));
  pool[offsets.value + i] = PackE4m3(inverses.y * vec4(ValuePair(2 * i), ValuePair(2 * i + 1)));
  if (i > 0) return;
  const bvec2 has_nan = greaterThan(sizes, uvec2(0x7f800000));
  const uvec2 scales = mix(uvec2(exponents + 15) << 10, uvec2(0x7e00), has_nan);
  pool[offsets.scales] = scales.x | scales.y << 16;
}

void main() {
  if (Workgroup() / args.heads >= CountOf(kStepRows)) return;
  const StepRow row = RowAt(Workgroup() / args.heads);
  const uint i = Thread(), pairs = args.head_size / 2;
  const vec2 pair = TransformPair(row.position);
  if (i < pairs) {
    key[i] = pair.x;
    key[i + pairs] = pair.y;
  }
  if (kFp8Cache && i < 2) largest[i] = 0;
  barrier();
  const KvOffsets offsets = KvOffsetsOf(PageTableOf(row, args.window), row.position,
                                        Workgroup() % args.heads, args.heads, args.head_size);
  if (kFp8Cache) {
    StoreFp8(offsets);
  } else {
    StoreF16(offsets);
  }
}
