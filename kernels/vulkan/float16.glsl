// Conversions to and from F16 that need no F16 support from the card.
#ifndef REPRISE_FLOAT16
#define REPRISE_FLOAT16

vec4 UnpackF16(uvec2 bits) { return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y)); }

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

uvec2 PackF16(vec4 values) { return uvec2(PackF16(values.xy), PackF16(values.zw)); }

// Rounds to 11 significant bits. With PackExactF16, it is a faster PackF16 for finite values within
// F16's range.
vec4 RoundToF16Precision(vec4 values) {
  return uintBitsToFloat((floatBitsToUint(values) + 0x1000u) & ~0x1fffu);
}

// For values of at most 11 significant bits.
uvec2 PackExactF16(vec4 values) { return uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw)); }

// Exact, which a division need not be.
float InverseOfPowerOf2(float power) {
  return uintBitsToFloat(0x7f000000u - floatBitsToUint(power));
}

#endif
