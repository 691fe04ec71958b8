// The decoders of the float encodings, which are all that the matmul knows of them. A decoder turns
// one unit (see panels.h) of each of kLanes rows of a panel into kTerms vectors of weights.
// Activations::Accumulate multiplies each of those vectors with one 32-bit word of a prepared row.
#pragma once

#include <cstddef>

#include "kernels/cpu/panels.h"
#include "kernels/cpu/simd.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// Activations in FP32, without rounding.
struct F32Activations {
  static constexpr int kBits = 24;

  // Stores values [index, index + 2 * kLanes) of a prepared row.
  static void StoreTwo(Vec first, Vec second, int64_t index, float* row) {
    Store(first, row + index);
    Store(second, row + index + kLanes);
  }
  static Vec Accumulate(Vec weights, Vec x, Vec sums) { return MulAddInPlace(weights, x, sums); }
};

struct F32Decoder {
  using Activations = F32Activations;
  static constexpr Unit kUnit = UnitOf(Encoding::kF32);
  static constexpr int kTerms = 1;

  static Vec Decode(const std::byte* units, int /*term*/) { return Load(units); }
};

struct F16Decoder {
  using Activations = F32Activations;
  static constexpr Unit kUnit = UnitOf(Encoding::kF16);
  static constexpr int kTerms = 1;

  static Vec Decode(const std::byte* units, int /*term*/) { return LoadF16(units); }
};

#ifdef REPRISE_CPU_HAS_BF16_DOT

// Activations rounded to BF16, two to a word.
struct Bf16Activations {
  static constexpr int kBits = 8;

  static void StoreTwo(Vec first, Vec second, int64_t index, float* row) {
    Store(ToBf16Pairs(first, second), row + index / 2);
  }
  static Vec Accumulate(Vec weights, Vec x, Vec sums) { return DotBf16Pairs(weights, x, sums); }
};

struct Bf16Decoder {
  using Activations = Bf16Activations;
  static constexpr Unit kUnit = UnitOf(Encoding::kBf16);
  static constexpr int kTerms = 1;

  static Vec Decode(const std::byte* units, int term) { return Decode(Load(units), term); }
  static Vec Decode(Vec units, int /*term*/) { return units; }
};

#else

struct Bf16Decoder {
  using Activations = F32Activations;
  static constexpr Unit kUnit = UnitOf(Encoding::kBf16);
  static constexpr int kTerms = 2;

  static Vec Decode(const std::byte* units, int term) { return Decode(Load(units), term); }
  static Vec Decode(Vec units, int term) {
    const Ints pairs = reinterpret_cast<Ints>(units);
    return reinterpret_cast<Vec>(term == 0 ? pairs << 16 : pairs & ~0xffff);
  }
};

#endif

}  // namespace reprise::cpu::REPRISE_CPU_PATH
