// The keywords, types and intrinsics that nvcc predefines for device code, as far as the kernels
// use them.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "tests/backend/cuda/emulation/block.h"

#define __device__
// Everything that a kernel calls is inlined, because the CPU mispredicts a return that follows a
// fiber switch, and because a call could link to a test's unoptimised copy of an inline function.
#define __global__ [[gnu::flatten]]
#define __forceinline__
#define __grid_constant__
#define __launch_bounds__(...)

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

using std::isfinite;
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a < b ? b : a; }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }

// As on a card, the result is 0 for a divisor above 2^126.
inline float __fdividef(float x, float y) { return std::abs(y) > 0x1p126F ? x * 0 : x / y; }

inline float __saturatef(float x) { return std::fmin(std::fmax(x, 0.0F), 1.0F); }  // NaN gives 0.

inline void sincospif(float x, float* sine, float* cosine) {
  *sine = static_cast<float>(std::sin(std::numbers::pi * x));
  *cosine = static_cast<float>(std::cos(std::numbers::pi * x));
}

// Plain additions suffice: one thread runs at a time, and yields only at a SyncPoint.
inline uint32_t atomicAdd(uint32_t* address, uint32_t value) { return (*address += value) - value; }

inline uint64_t atomicAdd(unsigned long long* address, uint64_t value) {
  return (*address += value) - value;
}

inline void __syncthreads(
    reprise::emulation::SourceLocation site = reprise::emulation::SourceLocation::current()) {
  reprise::emulation::SyncWarpAt(reprise::emulation::kBarrier, site);
}

template <typename T>
T __shfl_xor_sync(
    uint32_t mask, T value, int distance,
    reprise::emulation::SourceLocation site = reprise::emulation::SourceLocation::current()) {
  namespace emulation = reprise::emulation;
  if (mask != 0xffffffff) emulation::Fault("only whole warps can shuffle here", site);
  emulation::Thread& thread = *emulation::running_thread;
  thread.Set(0, value);
  thread.Set(emulation::kSourceLaneRegister, (threadIdx.x ^ distance) % emulation::kLanes);
  emulation::SyncWarpAt(emulation::kShuffle, site);
  return thread.Get<T>(0);
}
