// The conversions of kernels/encodings/float8.h, for the four E4M3 numbers of a word. A driver may
// flush subnormals, so no result here depends on a subnormal F16 or FP32.

const float kLargestE4m3 = 448, kSmallestNormalE4m3 = 1.0 / 64;
const uint kE4m3ToF32Bias = (127u - 7u) << 23;

vec4 UnpackE4m3(uint word) {
  const uvec4 bytes = uvec4(word) >> uvec4(0, 8, 16, 24);
  const vec4 as_normal = uintBitsToFloat(((bytes & 0x7fu) << 20) + kE4m3ToF32Bias);
  // The second operand is the exact size of a subnormal, and is the smaller only for a subnormal.
  const vec4 sizes = min(as_normal, 2 * as_normal - kSmallestNormalE4m3);
  return uintBitsToFloat(floatBitsToUint(sizes) | (bytes & 0x80u) << 24);
}

// Rounds to nearest, ties to even, and saturates.
uint PackE4m3(vec4 numbers) {
  const uvec4 bits = floatBitsToUint(numbers);
  const uvec4 sizes = min(bits & 0x7fffffffu, floatBitsToUint(kLargestE4m3));
  const uvec4 normal = (sizes - kE4m3ToF32Bias + 0x7ffffu + ((sizes >> 20) & 1u)) >> 20;
  const uvec4 subnormal = uvec4(roundEven(uintBitsToFloat(sizes) * (8 / kSmallestNormalE4m3)));
  const bvec4 is_subnormal = lessThan(sizes, uvec4(floatBitsToUint(kSmallestNormalE4m3)));
  const uvec4 bytes = mix(normal, subnormal, is_subnormal) | ((bits >> 24) & 0x80u);
  return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
}
