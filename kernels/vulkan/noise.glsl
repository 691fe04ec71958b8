// The noise of kernels/sampling.h, without 64-bit types. A uvec2 has its low word first.

uvec2 Multiply64(uvec2 a, uvec2 b) {
  uint high, low;
  umulExtended(a.x, b.x, high, low);
  return uvec2(low, high + a.x * b.y + a.y * b.x);
}

uvec2 XorShift64(uvec2 x, uint shift) {
  return x ^ uvec2(x.x >> shift | x.y << (32 - shift), x.y >> shift);
}

uvec2 MixBits(uvec2 x) {
  uint carry;
  x.x = uaddCarry(x.x, 0x7f4a7c15u, carry);
  x.y += 0x9e3779b9u + carry;
  x = Multiply64(XorShift64(x, 30), uvec2(0x1ce4e5b9u, 0xbf58476du));
  x = Multiply64(XorShift64(x, 27), uvec2(0x133111ebu, 0x94d049bbu));
  return XorShift64(x, 31);
}

// -log(1 - v) for v up to 1/2, as 2 atanh(v / (2 - v)). Vulkan's log has no bound on its relative
// error near 1.
float MinusLogOfOneMinus(float v) {
  const float s = v / (2 - v);
  float series = 0;
  [[unroll]] for (int power = 13; power > 0; power -= 2) series = series * s * s + 1.0 / power;
  return 2 * s * series;
}

// -log(-log(UniformNoise())). Near 1, the logarithm is computed from the noise's distance to 1,
// which a float holds precisely.
float GumbelNoise(uvec2 seed, int position, uint token) {
  const uvec2 bits = MixBits(MixBits(seed) ^ MixBits(uvec2(token, position)));
  const bool upper = bits.y >= 0x80000000u;
  const uvec2 near = upper ? ~bits : bits;
  const float to_edge = (float(near.y) + (float(near.x >> 12) + 0.5) / 1048576.0) / 4294967296.0;
  return -log(upper ? MinusLogOfOneMinus(to_edge) : -log(to_edge));
}
