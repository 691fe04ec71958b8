// The SIMD vector type that every kernel is written in. `Vec` is kLanes floats and has C++'s
// operators; comparing two gives `Ints`, which `?:` takes. Each simd_*.h supplies those types,
// Splat, MulAdd, MulAddInPlace, InOrder, AnyAtLeast, LoadF16, StoreF16, the widening loads of
// integers, and either DotQuads, or DotBytePairs and DotShortPairs.
//
// The build names the instruction set in REPRISE_CPU_PATH, and everything compiled for that set
// lives in a namespace of that name. Otherwise the linker could pick a function's AVX copy for
// every caller.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <limits>
#include <utility>

#if defined(REPRISE_CPU_avx512)
#include "kernels/cpu/simd_avx512.h"
#elif defined(REPRISE_CPU_avx2)
#include "kernels/cpu/simd_avx2.h"
#elif defined(REPRISE_CPU_dotprod) || defined(REPRISE_CPU_i8mm)
#include "kernels/cpu/simd_arm_dots.h"
#else
#include "kernels/cpu/simd_portable.h"
#endif

// Fully unrolls a loop over an array of vectors, so that the array can live in registers.
#ifndef REPRISE_UNROLL
#define REPRISE_UNROLL _Pragma("GCC unroll 16")
#endif

namespace reprise::cpu::REPRISE_CPU_PATH {

using Bytes = uint8_t __attribute__((vector_size(sizeof(Vec))));

inline constexpr bool kIsAvx512 = kLanes == 16;

inline constexpr auto kEachLane = std::make_integer_sequence<int, kLanes>();
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// For unaligned loads and stores. With memcpy in its place, GCC would treat accumulators as
// integers, and keep them in memory throughout a loop.
// NOLINTNEXTLINE(modernize-use-using): Clang drops an alias's alignment.
typedef float UnalignedVec __attribute__((vector_size(sizeof(Vec)), aligned(1), may_alias));

inline Vec Load(const void* from) { return *static_cast<const UnalignedVec*>(from); }
inline void Store(Vec values, float* to) { *reinterpret_cast<UnalignedVec*>(to) = values; }

inline Vec ToFloats(Ints values) { return __builtin_convertvector(values, Vec); }

using NibbleTable = std::array<uint8_t, 16>;

// Replaces each byte of `nibbles`, which must be below 16, with its entry in a constant table.
[[gnu::always_inline]] inline Ints LookUpNibbles(const NibbleTable& table, Ints nibbles) {
#if defined(REPRISE_CPU_HAS_BYTE_TABLES)
  return LookUpBytes(LoadTable(&table), nibbles);
#elif defined(__aarch64__)
  return vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table.data()), vreinterpretq_u8_s32(nibbles)));
#else
  // SSE2 has no byte shuffle, so each byte adds up the table's steps as far as its entry.
  using Signed = int8_t __attribute__((vector_size(sizeof(Vec))));
  Bytes entries = Bytes{} + table[0];
  REPRISE_UNROLL
  for (int i = 0; i < 15; ++i) {
    const Signed is_past = reinterpret_cast<Signed>(nibbles) > static_cast<int8_t>(i);
    entries += reinterpret_cast<Bytes>(is_past) & static_cast<uint8_t>(table[i + 1] - table[i]);
  }
  return reinterpret_cast<Ints>(entries);
#endif
}

// Load and store for the end of a row. They touch at most `left` values, and `left` may be any
// number, even a negative one.
inline Vec LoadUpTo(const float* from, int64_t left, float fill = 0) {
  if (left >= kLanes) [[likely]] {
    return Load(from);
  }
  float values[kLanes];
  for (int i = 0; i < kLanes; ++i) values[i] = i < left ? from[i] : fill;
  return Load(values);
}

inline void StoreUpTo(Vec values, float* to, int64_t left) {
  if (left >= kLanes) [[likely]] {
    return Store(values, to);
  }
  for (int i = 0; i < left; ++i) to[i] = values[i];
}

// Both give `b` if either is NaN.
inline Vec Max(Vec a, Vec b) { return a > b ? a : b; }
inline Vec Min(Vec a, Vec b) { return a < b ? a : b; }

// Lane i takes lane i ^ kDistance.
template <int kDistance, int... kLane>
Vec SwapLanes(Vec values, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(values, values, (kLane ^ kDistance)...);
}

// Reduces the lanes in a balanced tree. Every lane then holds the result.
template <Vec (*kCombine)(Vec, Vec), int kHalf = kLanes / 2>
Vec FoldLanes(Vec values) {
  if constexpr (kHalf == 0) {
    return values;
  } else {
    return FoldLanes<kCombine, kHalf / 2>(kCombine(values, SwapLanes<kHalf>(values, kEachLane)));
  }
}

// Every other lane of `a` and then of `b`, from lane kFirst.
template <int kFirst, int... kLane>
Vec AlternateLanes(Vec a, Vec b, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (2 * kLane + kFirst)...);
}

// Reduces each of kLanes vectors to one lane of the result. That takes far fewer instructions than
// FoldLanes on each.
template <Vec (*kCombine)(Vec, Vec), int kCount = kLanes>
[[gnu::always_inline]] inline Vec FoldEach(const Vec* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const Vec a = FoldEach<kCombine, kCount / 2>(vectors);
    const Vec b = FoldEach<kCombine, kCount / 2>(vectors + kCount / 2);
    return kCombine(AlternateLanes<0>(a, b, kEachLane), AlternateLanes<1>(a, b, kEachLane));
  }
}

inline Vec Sum(Vec a, Vec b) { return a + b; }
inline float SumOfLanes(Vec values) { return FoldLanes<Sum>(values)[0]; }
inline float MaxOfLanes(Vec values) { return FoldLanes<Max>(values)[0]; }

// exp(x) for x <= 0, to about one unit in the last place. It is exactly 1 at 0, and 0 where it
// would be subnormal.
inline Vec Exp(Vec x) {
  // x = n ln 2 + r. A float near 1.5 * 2^23 has no fraction bits, so adding kRounder rounds n to an
  // integer. The sum's low bits are then n + 127, which is the exponent field of 2^n.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Vec rounded = MulAdd(x, Splat(1.44269504F), Splat(kRounder));
  const Vec n = rounded - kRounder;
  // ln 2 is split in two. The larger part has few bits, so its product with n is exact.
  const Vec r = MulAdd(n, Splat(-1.42860682e-6F), MulAdd(n, Splat(-0x1.62e4p-1F), x));
  constexpr float kTaylor[] = {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1, 1};
  Vec series = Splat(1.F / 5040);
  REPRISE_UNROLL
  for (const float coefficient : kTaylor) series = MulAdd(series, r, Splat(coefficient));
  const Vec power = reinterpret_cast<Vec>(reinterpret_cast<Ints>(rounded) << 23);
  return x < -87.3F ? Vec{} : series * power;
}

}  // namespace reprise::cpu::REPRISE_CPU_PATH
