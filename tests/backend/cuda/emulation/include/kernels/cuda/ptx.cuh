// Host versions of the functions in the real kernels/cuda/ptx.cuh, which documents them.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/encodings/encoding.h"
#include "kernels/encodings/float16.h"
#include "tests/backend/cuda/emulation/block.h"
#include "tests/backend/cuda/emulation/builtins.h"

namespace reprise::cuda {

template <typename T>
T* SharedMemory() {
  return reinterpret_cast<T*>(emulation::Block::running().shared());
}

// Does nothing: the emulation always starts the next kernel as early as WaitForPreviousKernel's
// rule allows.
inline void ReleaseNextKernel() {}

inline void WaitForPreviousKernel() { emulation::Block::running().WaitForPreviousKernel(); }

inline void PrefetchToL2(const void* global,
                         emulation::SourceLocation site = emulation::SourceLocation::current()) {
  emulation::Block::running().CheckGlobal(global, 1, site);
}

inline void CopyAsync(void* shared, const void* global, bool present,
                      emulation::SourceLocation site = emulation::SourceLocation::current()) {
  emulation::Block::running().StartCopy(shared, global, present, site);
}

inline void CopyAsyncIf(bool wanted, void* shared, const void* global, bool present,
                        emulation::SourceLocation site = emulation::SourceLocation::current()) {
  if (wanted) CopyAsync(shared, global, present, site);
}

inline void CommitCopies() { emulation::running_thread->copies.Commit(); }

template <int kPending>
void WaitForCopies() {
  emulation::running_thread->copies.Deliver(kPending);
}

inline void LoadTilesWith(const emulation::SyncPoint& load, uint32_t (&tiles)[4],
                          const void* shared_row, emulation::SourceLocation site) {
  emulation::Thread& thread = *emulation::running_thread;
  thread.Set(0, emulation::Block::running().SharedOffset(shared_row, site));
  emulation::SyncWarpAt(load, site);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) tiles[i] = thread.Get<uint32_t>(i);
}

inline void LoadTiles(uint32_t (&tiles)[4], const void* shared_row,
                      emulation::SourceLocation site = emulation::SourceLocation::current()) {
  LoadTilesWith(emulation::kLoadTiles, tiles, shared_row, site);
}

inline void LoadTilesTransposed(
    uint32_t (&tiles)[4], const void* shared_row,
    emulation::SourceLocation site = emulation::SourceLocation::current()) {
  LoadTilesWith(emulation::kLoadTilesTransposed, tiles, shared_row, site);
}

template <Encoding kType>
void MultiplyTiles(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                   emulation::SourceLocation site = emulation::SourceLocation::current()) {
  emulation::Thread& thread = *emulation::running_thread;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    thread.Set(emulation::kSumRegisters + i, sums[i]);
    thread.Set(emulation::kARegisters + i, a[i]);
  }
  thread.Set(emulation::kBRegisters, b0);
  thread.Set(emulation::kBRegisters + 1, b1);
  emulation::SyncWarpAt(
      kType == Encoding::kBf16 ? emulation::kMultiplyBf16 : emulation::kMultiplyF16, site);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) sums[i] = thread.Get<float>(emulation::kSumRegisters + i);
}

template <Encoding kType>
uint32_t RoundPair(float low, float high) {
  const auto round = [](float value) -> uint32_t {
    if (kType == Encoding::kBf16) return FloatToBf16(value);
    return FloatToF16(std::clamp(value, -kLargestF16, kLargestF16));
  };
  return round(high) << 16 | round(low);
}

inline float WidenF16(uint16_t bits) { return F16ToFloat(bits); }

inline uint32_t MultiplyAddPairs(uint32_t a, uint32_t b, uint32_t c) {
  const auto half = [&](int shift) -> uint32_t {
    const float product = Bf16ToFloat(a >> shift) * Bf16ToFloat(b >> shift);  // Exact.
    const float addend = Bf16ToFloat(c >> shift);
    const float sum = product + addend;
    // Avoids double rounding: if FP32 rounded the sum onto a BF16 tie, it is nudged toward the
    // exact sum.
    const float lost =
        std::abs(product) > std::abs(addend) ? (product - sum) + addend : (addend - sum) + product;
    const bool is_tie = (std::bit_cast<uint32_t>(sum) & 0xffff) == 0x8000;
    return FloatToBf16(is_tie && lost != 0 ? std::nextafter(sum, lost * INFINITY) : sum);
  };
  return half(16) << 16 | half(0);
}

// Not inlined, like PermuteBytes. The product of two F16 values is exact in FP32.
[[gnu::noinline]] static inline uint32_t MultiplyF16Pairs(uint32_t a, uint32_t b) {
  const auto half = [&](int shift) -> uint32_t {
    return FloatToF16(F16ToFloat(a >> shift) * F16ToFloat(b >> shift));
  };
  return half(16) << 16 | half(0);
}

inline uint32_t MaskAndFlip(uint32_t bits, uint32_t mask, uint32_t flip) {
  return (bits & mask) ^ flip;
}

// Not inlined: the decoders' unrolled loops have so many calls that compiling would be slow.
[[gnu::noinline]] static inline uint32_t PermuteBytes(uint32_t low, uint32_t high,
                                                      uint32_t selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const uint32_t byte = bytes >> 8 * (selectors & 7) & 255;
    result |= ((selectors & 8) != 0 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return result;
}

inline float FastReciprocal(float x) {
  const auto flush = [](float value) {
    return std::isnormal(value) || std::isinf(value) ? value : value * 0;
  };
  return flush(1 / flush(x));
}

inline float FastExp2(float x) { return x < -126 ? 0 : std::exp2(x); }

}  // namespace reprise::cuda
