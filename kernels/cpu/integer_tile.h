// The inner loop of a matmul with quantised weights: one run of a few rows against a few vectors of
// outputs. The dot products are exact, and each sum then takes the same few FP32 steps, whatever
// the shape of the tile.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/integer_rows.h"
#include "kernels/cpu/simd.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

#ifdef REPRISE_CPU_HAS_QUAD_DOT

// Sums of products of codes of kBits bits with activations.
template <int kBits>
struct Dots {
  static constexpr int kDigits = 1;
  static constexpr int kMaxQuads = kRunQuads;

  void Add(Ints codes, Ints quad) { sums = DotQuads(codes, quad, sums); }
  Ints Total() const { return sums; }

  Ints sums = {};
};

#else

// Here they have 16 bits, and take only so many quads. Not even one would fit with codes of 8 bits,
// so those count as two digits of 4.
template <int kBits>
struct Dots {
  static constexpr int kDigits = kBits == 8 ? 2 : 1;
  static constexpr int kMaxQuads = INT16_MAX / (2 * kLargestInteger * ((1 << kBits / kDigits) - 1));

  void Add(Ints codes, Ints quad) { sums = DotPairs(codes, quad, sums); }
  Ints Total() const { return AddPairs(sums); }

  Shorts sums = {};
};

#endif

// A run of weights for kLanes outputs. A code is unsigned and has kBits bits, and each of the run's
// kPartCount equal parts has a scale. If kCentered, the middle code stands for zero:
// weight = scale * (code - kZero). Otherwise weight = scale * code + offset.
template <int kBits, bool kCentered, int kPartCount = 1>
struct DecodedRun {
  using Sums = Dots<kBits>;
  static constexpr int kDigits = Sums::kDigits, kParts = kPartCount;
  static constexpr float kZero = kCentered ? 1 << (kBits - 1) : 0;

  void SetCodes(int quad, Ints codes) {
    REPRISE_UNROLL
    for (int d = 0; d < kDigits; ++d) {
      digits[quad][d] = kDigits == 1 ? codes : codes >> 4 * d & 0x0f0f0f0f;
    }
  }

  // Adds a part's products to `sums`, given the dot product of its codes with the values of `x`.
  [[gnu::always_inline]] Vec Accumulate(int part, Vec dot, const IntegerRun& x, Vec sums) const {
    const Vec x_sum = Splat(kParts == 1 ? x.sum : x.half_sums[part]);
    if constexpr (kCentered) {
      // Both sides of the difference are integers below 2^24, so it is exact.
      return MulAdd(dot - x_sum * kZero, scales[part] * x.scale, sums);
    } else {
      return MulAdd(MulAdd(dot, scales[part], offset * x_sum), Splat(x.scale), sums);
    }
  }

  Ints digits[kRunQuads][kDigits];
  Vec scales[kParts], offset;
};

template <typename Run, int kRows, int kVectors>
class IntegerTile {
 public:
  // Row r's run is at `x + r * x_stride`.
  IntegerTile(const Run* weights, const float* x, int64_t x_stride)
      : weights_(weights), x_(x), x_stride_(x_stride) {}

  // `sums` is [kRows, kGroupRows].
  [[gnu::always_inline]] void AddTo(float* sums) const {
    REPRISE_UNROLL
    for (int part = 0; part < Run::kParts; ++part) {
      Ints dots[kRows][kVectors] = {};
      REPRISE_UNROLL
      for (int q = 0; q < kPartQuads; q += kStepQuads) AddQuads(part * kPartQuads + q, dots);
      REPRISE_UNROLL
      for (int r = 0; r < kRows; ++r) {
        REPRISE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          float* sum = sums + r * kGroupRows + v * kLanes;
          Store(weights_[v].Accumulate(part, ToFloats(dots[r][v]), Row(r), Load(sum)), sum);
        }
      }
    }
  }

 private:
  static constexpr int kPartQuads = kRunQuads / Run::kParts;
  static constexpr int kStepQuads = std::min(kPartQuads, Run::Sums::kMaxQuads);
  static constexpr int kColumns = kVectors * Run::kDigits;

  const IntegerRun& Row(int r) const {
    return *reinterpret_cast<const IntegerRun*>(x_ + r * x_stride_);
  }

  [[gnu::always_inline]] void AddQuads(int first, Ints (&dots)[kRows][kVectors]) const {
    typename Run::Sums sums[kRows][kColumns];
    REPRISE_UNROLL
    for (int q = first; q < first + kStepQuads; ++q) {
      REPRISE_UNROLL
      for (int r = 0; r < kRows; ++r) {
        int32_t quad;
        std::memcpy(&quad, Row(r).values + 4 * q, sizeof(quad));
        REPRISE_UNROLL
        for (int c = 0; c < kColumns; ++c) {
          sums[r][c].Add(weights_[c / Run::kDigits].digits[q][c % Run::kDigits], Ints{} + quad);
        }
      }
    }
    REPRISE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      REPRISE_UNROLL
      for (int c = 0; c < kColumns; ++c) {
        dots[r][c / Run::kDigits] += sums[r][c].Total() << c % Run::kDigits * 4;
      }
    }
  }

  const Run* weights_;
  const float* x_;
  int64_t x_stride_;
};

}  // namespace reprise::cpu::REPRISE_CPU_PATH
