// The inner loop of a matmul with quantised weights: one run (kRunValues columns) of a few rows
// against a few vectors of outputs. The integer dot products are exact, and each FP32 sum then
// takes the same few operations, whatever the shape of the tile.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/cpu/integer_rows.h"
#include "kernels/cpu/simd.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

inline constexpr int kIntegerTileRows = 4;
// A tile's dots fill at most half the registers.
inline constexpr int kIntegerTileVectors = kRegisters / 8;

// Where a tile's FP32 sums are: in an array of [rows, kGroupRows], or in registers.
struct SumsInMemory {
  float* first;

  [[gnu::always_inline]] Vec Get(int r, int v) const {
    return Load(first + r * kGroupRows + v * kLanes);
  }
  [[gnu::always_inline]] void Set(int r, int v, Vec sum) const {
    Store(sum, first + r * kGroupRows + v * kLanes);
  }
};

template <int kRows, int kVectors>
struct SumsInRegisters {
  Vec sums[kRows][kVectors] = {};

  [[gnu::always_inline]] Vec Get(int r, int v) const { return sums[r][v]; }
  [[gnu::always_inline]] void Set(int r, int v, Vec sum) { sums[r][v] = sum; }

  [[gnu::always_inline]] void LoadFrom(SumsInMemory from) {
    REPRISE_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      Set(i / kVectors, i % kVectors, from.Get(i / kVectors, i % kVectors));
  }
  [[gnu::always_inline]] void StoreTo(SumsInMemory to) const {
    REPRISE_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      to.Set(i / kVectors, i % kVectors, Get(i / kVectors, i % kVectors));
  }
};

struct NothingBeforeWord {
  [[gnu::always_inline]] void operator()(int /*word*/) const {}
};

template <typename Form, int kRows, int kVectors>
class IntegerTile {
 public:
  // Row r's run is at `x + r * x_stride`.
  IntegerTile(const float* x, int64_t x_stride) : x_(x), x_stride_(x_stride) {}

  // Adds the run's products to `sums`. weights(v) returns a block decoder or a DecodedRun for
  // output vector v. With block decoders, before_word(w) is called before word w is multiplied.
  template <typename Weights, typename Sums, typename BeforeWord = NothingBeforeWord>
  [[gnu::always_inline]] void Add(Weights weights, Sums&& sums, BeforeWord before_word = {}) const {
    Total totals[kRows * kVectors] = {};
    REPRISE_UNROLL
    for (int part = 0; part < Form::kParts; ++part) {
      // Makes the compiler load operands where they are used. Keeping them would spill the dots.
      asm volatile("" ::: "memory");
      Dots dots = {};
      Multiply(weights, part, dots, before_word);
      // Each operation is issued for all dots before the next one, so that their latencies overlap.
      REPRISE_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        const auto dot = dots[i / kVectors][i % kVectors];
        if constexpr (Form::kParts == 1) {
          totals[i] = InOrder(Form::Total(dot));
        } else if constexpr (std::is_same_v<Total, Vec>) {
          const Vec factors = weights(i % kVectors).Factors(part);
          const Vec whole = ToFloats(Form::Total(dot));
          totals[i] = InOrder(part == 0 ? whole * factors : MulAdd(whole, factors, totals[i]));
        } else {
          totals[i] =
              InOrder(Form::AddMultiple(dot, weights(i % kVectors).Factors(part), totals[i]));
        }
      }
    }
    Accumulate(weights, totals, sums);
  }

 private:
  using Dots = typename Form::Sums[kRows][kVectors];
  using Total = typename Form::Factor;
  static constexpr int kPartWords = Form::kWords / Form::kParts;

  const IntegerRun<Form>& Row(int r) const {
    return *reinterpret_cast<const IntegerRun<Form>*>(x_ + r * x_stride_);
  }

  template <typename Weights, typename BeforeWord>
  [[gnu::always_inline]] void Multiply(Weights weights, int part, Dots& dots,
                                       BeforeWord before_word) const {
    REPRISE_UNROLL
    for (int i = 0; i < kPartWords; ++i) {
      const int word = part * kPartWords + i;
      before_word(word);
      Ints codes[kVectors];
      REPRISE_UNROLL
      for (int v = 0; v < kVectors; ++v) codes[v] = weights(v).Codes(word);
      REPRISE_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Ints start = Ints{} + (Form::kZero == 0 ? 0 : Row(r).starts[part]);
        const Ints values = Ints{} + Row(r).words[word];
        REPRISE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          if (i == 0) dots[r][v] = reinterpret_cast<typename Form::Sums>(start);
          dots[r][v] = Form::Add(codes[v], values, dots[r][v]);
        }
      }
    }
  }

#ifdef REPRISE_CPU_HAS_MATRIX_DOT
  // The same dots, two rows by two outputs by two words at a time. An odd row is paired with
  // itself.
  template <typename Weights>
    requires requires(Weights weights) { weights(0).PairedCodes(0, 0); }
  [[gnu::always_inline]] void Multiply(Weights weights, int part, Dots& dots,
                                       NothingBeforeWord /*before_word*/) const {
    constexpr int kPairs = (kRows + 1) / 2;
    Ints squares[kPairs][2 * kVectors];
    REPRISE_UNROLL
    for (int i = 0; i < kPartWords; i += 2) {
      const int word = part * kPartWords + i;
      REPRISE_UNROLL
      for (int pair = 0; pair < kPairs; ++pair) {
        const auto &upper = Row(2 * pair), &lower = Row(std::min(2 * pair + 1, kRows - 1));
        const int32_t a = upper.starts[part], b = lower.starts[part];
        const Ints start = Form::kZero == 0 ? Ints{} : Ints{a, a, b, b};
        const Ints values = LoadWordPairs(upper.words + word, lower.words + word);
        REPRISE_UNROLL
        for (int v = 0; v < 2 * kVectors; ++v) {
          squares[pair][v] = DotMatrices(values, weights(v / 2).PairedCodes(word, v % 2),
                                         i == 0 ? start : squares[pair][v]);
        }
      }
    }
    REPRISE_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int r = i / kVectors, v = i % kVectors;
      dots[r][v] = RowOfSquares(squares[r / 2][2 * v], squares[r / 2][2 * v + 1], r % 2);
    }
  }
#endif

  template <typename Weights, typename Sums>
  [[gnu::always_inline]] void Accumulate(Weights weights, const Total* wholes, Sums& sums) const {
    Vec totals[kRows * kVectors];
    REPRISE_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      totals[i] = InOrder(__builtin_convertvector(wholes[i], Vec));
    Vec scales[kVectors], offsets[kVectors][Form::kParts];
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (Form::kHasScale) scales[v] = weights(v).Scale();
      if constexpr (Form::kOffsets > 0) {
        REPRISE_UNROLL
        for (int part = 0; part < Form::kOffsets; ++part)
          offsets[v][part] = weights(v).Offset(part);
      }
    }
    REPRISE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vec x_scale = Splat(Row(r).scale);
      Vec x_sums[Form::kParts];
      REPRISE_UNROLL
      for (int part = 0; part < Form::kOffsets; ++part) x_sums[part] = Splat(Row(r).sums[part]);
      REPRISE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        Vec total = totals[r * kVectors + v];
        if constexpr (Form::kOffsetsCodes) total = MulAddInPlace(offsets[v][0], x_sums[0], total);
        Vec sum = sums.Get(r, v);
        if constexpr (!Form::kOffsetsCodes) {
          REPRISE_UNROLL
          for (int part = 0; part < Form::kOffsets; ++part) {
            sum = MulAddInPlace(offsets[v][part], x_sums[part], sum);
          }
        }
        sums.Set(r, v, MulAdd(total, Form::kHasScale ? scales[v] * x_scale : x_scale, sum));
      }
    }
  }

  const float* x_;
  int64_t x_stride_;
};

}  // namespace reprise::cpu::REPRISE_CPU_PATH
