// The primitives of simd.h for NEON with 8-bit dot products (SDOT), and on the i8mm path also with
// 8-bit matrix products (SMMLA). Both are exact.
#pragma once

#include <arm_neon.h>

#include <cstdint>

#include "kernels/cpu/simd_portable.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

#define REPRISE_CPU_HAS_QUAD_DOT
inline constexpr bool kQuadCodesAreSigned = true;

// Adds the four products of each lane's signed `codes` and `values` to `sums`.
inline Ints DotQuads(Ints codes, Ints values, Ints sums) {
  return vdotq_s32(sums, vreinterpretq_s8_s32(codes), vreinterpretq_s8_s32(values));
}

#ifdef REPRISE_CPU_i8mm
#define REPRISE_CPU_HAS_MATRIX_DOT

// `a` and `b` each hold two rows of eight signed bytes. Adds the "square" of their dot products,
// {a0 b0, a0 b1, a1 b0, a1 b1}, to `sums`.
inline Ints DotMatrices(Ints a, Ints b, Ints sums) {
  return vmmlaq_s32(sums, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
}

// An operand of DotMatrices, from two words of each row.
inline Ints LoadWordPairs(const int32_t* upper, const int32_t* lower) {
  return vcombine_s32(vld1_s32(upper), vld1_s32(lower));
}

// Turns two consecutive words of four rows, a row in each lane, into two operands of DotMatrices.
inline void PairWords(Ints& first, Ints& second) {
  const int32x4x2_t paired = vzipq_s32(first, second);
  first = paired.val[0];
  second = paired.val[1];
}

// One row of two squares that lie side by side.
inline Ints RowOfSquares(Ints left, Ints right, int row) {
  return row == 0 ? __builtin_shufflevector(left, right, 0, 1, 4, 5)
                  : __builtin_shufflevector(left, right, 2, 3, 6, 7);
}
#endif

}  // namespace reprise::cpu::REPRISE_CPU_PATH
