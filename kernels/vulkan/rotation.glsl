// The cosine and sine of RoPE's angles.

// An angle below 2^24 radians, modulo one turn, in units of 2^-32 turns. Integer arithmetic does
// this exactly, even on a device whose fma rounds twice.
uint TurnsOf(float angle) {
  const uvec2 kTurnsPerRadian = uvec2(0x9391054a, 0x28be60db);  // 2^64 / 2 pi, low word first.
  const uint bits = floatBitsToUint(angle);
  const uint mantissa = (bits & 0x7fffffu) | 0x800000u;
  const uint shift = 150 - (bits >> 23);  // angle = mantissa / 2^shift
  uvec2 high, low;
  umulExtended(uvec2(mantissa), kTurnsPerRadian, high, low);
  uint carry;
  const uint middle = uaddCarry(high.x, low.y, carry);
  const uint top = high.y + carry;
  if (shift >= 32) return top >> min(shift - 32, 31);
  return middle >> shift | (top << 1) << (31 - shift);
}

// Vulkan's own sin and cos are too weak: they need only be accurate to 2^-11, and only between -pi
// and pi.
vec2 CosineAndSine(float angle) {
  const uint turns = TurnsOf(angle);
  const uint quadrant = (turns + 0x20000000u) >> 30;
  const float r = float(int(turns - (quadrant << 30))) * (6.283185307179586 / 4294967296.0);
  const float s = r * r;
  // Taylor's series, within an eighth of a turn.
  const vec2 near =
      vec2(1 + s * (-1.0 / 2 + s * (1.0 / 24 + s * (-1.0 / 720 + s * (1.0 / 40320)))),
           r + r * s * (-1.0 / 6 + s * (1.0 / 120 + s * (-1.0 / 5040 + s * (1.0 / 362880)))));
  const vec2 turned = quadrant % 2 == 0 ? near : vec2(-near.y, near.x);
  return quadrant < 2 ? turned : -turned;
}
