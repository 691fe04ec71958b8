#version 450
// RoPE and the KV write, together or apart. A workgroup takes one head of one row, and applies its
// norm and RoPE if the op has them. A query head then goes to the result, and a key goes to the KV
// cache with its value. Thread i has numbers i and i + head_size / 2.
#include "kernels/vulkan/common.glsl"
#include "kernels/vulkan/float16.glsl"
#include "kernels/vulkan/kv_layout.glsl"
#include "kernels/vulkan/rotation.glsl"

layout(local_size_x_id = 0) in;  // Half of the head capacity.
#include "kernels/vulkan/reduce.glsl"

PUSH_CONSTANTS(HeadArgs)
layout(binding = 1) readonly buffer Queries { float queries[]; };
layout(binding = 2) readonly buffer QueryNorm { float query_norm[]; };
layout(binding = 3) readonly buffer Frequencies { float frequencies[]; };
layout(binding = 4) writeonly buffer Result { float result[]; };
layout(binding = 5) readonly buffer Keys { float keys[]; };
layout(binding = 6) readonly buffer KeyNorm { float key_norm[]; };
layout(binding = 7) readonly buffer Values { vec2 values[]; };
layout(binding = 8) writeonly buffer Pool { uint pool[]; };

bool is_query;
uint first_number;  // Where the head starts among the queries, or among the keys and values.

shared float key[2 * gl_WorkGroupSize.x];
// The bits of the largest magnitude in the key, and in the value. As integers, NaN's are largest.
shared uint largest[2];

// Returns this thread's pair after the norm and RoPE. Every thread must call it. Threads past the
// head's last pair get 0.
vec2 TransformPair(int position) {
  const uint i = Thread(), pairs = args.head_size / 2, at = first_number + i;
  vec2 pair = vec2(0);
  if (i < pairs) {
    pair = is_query ? vec2(queries[at], queries[at + pairs]) : vec2(keys[at], keys[at + pairs]);
  }
  if ((is_query ? args.has_query_norm : args.has_key_norm) != 0) {
    const float epsilon = is_query ? args.query_epsilon : args.key_epsilon;
    pair *= inversesqrt(WorkgroupSum(dot(pair, pair)) / args.head_size + epsilon);
    if (i < pairs) {
      pair *= is_query ? vec2(query_norm[i], query_norm[i + pairs])
                       : vec2(key_norm[i], key_norm[i + pairs]);
    }
  }
  if (args.has_rope == 0 || i >= pairs) return pair;
  const vec2 turn = CosineAndSine(position * frequencies[i]);
  return vec2(pair.x * turn.x - pair.y * turn.y, pair.y * turn.x + pair.x * turn.y);
}

// This head's values 2 * index and 2 * index + 1.
vec2 ValuePair(uint index) { return values[first_number / 2 + index]; }

// A thread stores one word of the key and one of the value.
void StoreF16(KvOffsets offsets) {
  const uint i = Thread();
  if (i >= args.head_size / 2) return;
  pool[KeyPiece(offsets.key, i / 4) * 4 + i % 4] = PackF16(vec2(key[2 * i], key[2 * i + 1]));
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
  pool[KeyPiece(offsets.key, i / 2) * 2 + i % 2] =
      PackE4m3(inverses.x * vec4(key[4 * i], key[4 * i + 1], key[4 * i + 2], key[4 * i + 3]));
  pool[offsets.value + i] = PackE4m3(inverses.y * vec4(ValuePair(2 * i), ValuePair(2 * i + 1)));
  if (i > 0) return;
  const bvec2 has_nan = greaterThan(sizes, uvec2(0x7f800000));
  const uvec2 scales = mix(uvec2(exponents + 15) << 10, uvec2(0x7e00), has_nan);
  pool[offsets.scales] = scales.x | scales.y << 16;
}

void main() {
  const uint heads = args.query_heads + args.kv_heads, index = Workgroup() / heads;
  if (index >= CountOf(kStepRows)) return;
  const StepRow row = RowAt(index);
  is_query = Workgroup() % heads < args.query_heads;
  const uint head = Workgroup() % heads - (is_query ? 0 : args.query_heads);
  first_number = (index * (is_query ? args.query_heads : args.kv_heads) + head) * args.head_size;

  const uint i = Thread(), pairs = args.head_size / 2;
  const vec2 pair = TransformPair(row.position);
  if (is_query) {
    if (i >= pairs) return;
    result[first_number + i] = pair.x;
    result[first_number + i + pairs] = pair.y;
    return;
  }
  if (i < pairs) {
    key[i] = pair.x;
    key[i + pairs] = pair.y;
  }
  if (kFp8Cache && i < 2) largest[i] = 0;
  barrier();
  const KvOffsets offsets =
      KvOffsetsOf(PageTableOf(row, args.window), row.position, head, args.kv_heads, args.head_size);
  if (kFp8Cache) {
    StoreFp8(offsets);
  } else {
    StoreF16(offsets);
  }
}
