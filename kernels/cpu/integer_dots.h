// Exact dot products of weight codes with 8-bit activations, for each instruction set. A lane takes
// one 32-bit word of codes and one of activations at a time. Each `Dots` type has:
//   Start        the initial sum, which cancels the code kZero that stands for a weight of zero. It
//                takes the sum of all activations, and that of the first two of every word.
//   Add          adds the products of one word
//   Total        the finished sums as 32-bit integers
//   AddMultiple  total + factors * Total(sums)
//   ToFactors    turns integers that fit 16 bits into the `factors` of AddMultiple
#pragma once

#include <cstdint>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

inline constexpr int kLargestInteger = 127;

#ifdef REPRISE_CPU_HAS_QUAD_DOT

// Four codes to a word, of which `kZeroCode` stands for zero.
template <int kZeroCode>
struct ByteDots {
  using Value = int8_t;
  using Sums = Ints;
  static constexpr int kZero = kZeroCode;

  static Ints Start(Ints all, Ints /*first*/) { return -kZero * all; }
  static Sums Add(Ints codes, Ints values, Sums sums) { return DotQuads(codes, values, sums); }
  static Ints Total(Sums sums) { return sums; }
  static Ints AddMultiple(Sums sums, Ints factors, Ints total) { return total + sums * factors; }
  static Ints ToFactors(Ints integers) { return integers; }
};

using Int8Dots = ByteDots<kQuadCodesAreSigned ? 0 : 128>;

#else

// Four unsigned codes below 128 to a word, of which `kZeroCode` stands for zero. Each half of a
// word has a 16-bit sum, which may wrap around on the way, so long as it ends in range.
template <int kZeroCode>
struct ByteDots {
  using Value = int8_t;
  using Sums = Shorts;
  static constexpr int kZero = kZeroCode;

  static Ints Start(Ints all, Ints first) {
    return (-kZero * first & 0xffff) | -kZero * (all - first) << 16;
  }
  static Sums Add(Ints codes, Ints values, Sums sums) { return DotBytePairs(codes, values, sums); }
  static Ints Total(Sums sums) { return AddMultiple(sums, Ints{} + 0x10001, Ints{}); }
  static Ints AddMultiple(Sums sums, Ints factors, Ints total) {
    return DotShortPairs(reinterpret_cast<Ints>(sums), factors, total);
  }
  static Ints ToFactors(Ints integers) { return integers << 16 | (integers & 0xffff); }
};

// The sum of two products of full bytes overflows 16 bits, so 8-bit codes and their activations are
// widened to signed 16-bit integers, two to a word. Four consecutive values become one word with
// the first and third, and one with the second and fourth.
struct Int8Dots {
  using Value = int16_t;
  using Sums = Ints;
  static constexpr int kZero = 0;

  static Ints Start(Ints /*all*/, Ints /*first*/) { return Ints{}; }
  static Sums Add(Ints codes, Ints values, Sums sums) { return DotShortPairs(codes, values, sums); }
  static Ints Total(Sums sums) { return sums; }
};

#endif

// The arithmetic of one run, which is kRunValues weights times as many activations: weight = scale
// * (code - kZero) + offset. A run may have two equal parts. Each part then has an offset of its
// own, and an integer factor that multiplies the scale.
template <typename DotsOfRun, bool kHasOffsets, int kPartCount = 1>
struct RunForm : DotsOfRun {
  using Factor = Ints;
  static constexpr bool kHasScale = true;
  static constexpr bool kOffsetsCodes = false;
  static constexpr int kParts = kPartCount;
  static constexpr int kOffsets = kHasOffsets ? kParts : 0;
  static constexpr int kWords = kRunValues * sizeof(typename DotsOfRun::Value) / 4;
};

// Two parts whose factors are floats. These are the parts' whole scales, so the run has none.
template <typename DotsOfRun>
struct FloatFactorForm : RunForm<DotsOfRun, false, 2> {
  using Factor = Vec;
  static constexpr bool kHasScale = false;
};

// The faster form for two parts without offsets, whose scales are whole multiples of the block's.
// With a quad dot product, float factors that include the block's scale save a multiplication.
// Without one, the instruction that widens the sums applies integer factors for free.
#ifdef REPRISE_CPU_HAS_QUAD_DOT
template <int kZeroCode>
using TwoScaleForm = FloatFactorForm<ByteDots<kZeroCode>>;
#else
template <int kZeroCode>
using TwoScaleForm = RunForm<ByteDots<kZeroCode>, false, 2>;
#endif

// weight = scale * (code + offset), where the offset is a whole number. The offset is added before
// anything is rounded, so a weight of zero adds nothing to a sum.
struct CodeOffsetForm : RunForm<ByteDots<0>, true> {
  static constexpr bool kOffsetsCodes = true;
};

}  // namespace reprise::cpu::REPRISE_CPU_PATH
