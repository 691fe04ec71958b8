// Wrappers for the PTX instructions that the kernels need beyond CUDA C++. The emulation in
// tests/backend/cuda replaces this header with a host version of each function, and compiles the
// kernels unchanged.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "kernels/encodings/encoding.h"

namespace reprise::cuda {

// The block's dynamic shared memory, which is the only kind that the kernels use.
template <typename T>
__device__ T* SharedMemory() {
  extern __shared__ __align__(1024) unsigned char shared_memory[];
  return reinterpret_cast<T*>(shared_memory);
}

// Lets the next kernel start, once every block has called this or ended.
__device__ inline void ReleaseNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Until this returns, the previous kernel may still be running. Before the call a thread may read
// only weights, the DeviceStep, and the KV entries and states of earlier steps, and may write only
// shared memory. Every block must call it, even a block with no work, so that the end of a kernel
// implies the end of all earlier kernels.
__device__ inline void WaitForPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void PrefetchToL2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

__device__ inline uint32_t SharedAddress(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// Starts to copy 16 aligned bytes, or to write zeros without reading if not `present`.
__device__ inline void CopyAsync(void* shared, const void* global, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(shared)),
               "l"(global), "r"(present ? 16 : 0)
               : "memory");
}

// CopyAsync, predicated on `wanted` to avoid a branch. If not `wanted`, the addresses may be
// invalid.
__device__ inline void CopyAsyncIf(bool wanted, void* shared, const void* global, bool present) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2;}" ::
          "r"(SharedAddress(shared)),
      "l"(global), "r"(present ? 16 : 0), "r"(static_cast<int>(wanted))
      : "memory");
}

// Closes a group of this thread's copies, which may be empty.
__device__ inline void CommitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the latest kPending.
template <int kPending>
__device__ void WaitForCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Loads four 8x8 tiles of 16-bit values. Lane 8i + r points at row r of tile i. Lane 4r + c gets,
// in tiles[i], columns 2c and 2c + 1 of row r.
__device__ inline void LoadTiles(uint32_t (&tiles)[4], const void* shared_row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])
               : "r"(SharedAddress(shared_row))
               : "memory");
}

// Like LoadTiles, but lane 4r + c gets rows 2c and 2c + 1 of column r.
__device__ inline void LoadTilesTransposed(uint32_t (&tiles)[4], const void* shared_row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])
               : "r"(SharedAddress(shared_row))
               : "memory");
}

// sums[16x8] += a[16x16] * b[16x8] on the tensor cores. Lane 4r + c holds, as pairs:
//   a[0..3]: columns 2c, 2c + 1 of rows r and r + 8; then columns 2c + 8, 2c + 9 of the same
//   b0, b1:  rows 2c, 2c + 1 of column r; then rows 2c + 8, 2c + 9
//   sums:    columns 2c, 2c + 1 of row r; then of row r + 8
template <Encoding kType>
__device__ void MultiplyTiles(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (kType == Encoding::kBf16) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

// Two values rounded to nearest, `low` in the low half. F16 saturates at its largest finite value.
template <Encoding kType>
__device__ uint32_t RoundPair(float low, float high) {
  uint32_t pair;
  if constexpr (kType == Encoding::kBf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

__device__ inline float WidenF16(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// a * b + c for both BF16 values in each word, rounded once, to nearest.
__device__ inline uint32_t MultiplyAddPairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t pair;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  return pair;
}

// a * b for both F16 values in each word, rounded to nearest.
__device__ inline uint32_t MultiplyF16Pairs(uint32_t a, uint32_t b) {
  uint32_t pair;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
  return pair;
}

// (bits & mask) ^ flip in one instruction. The compiler emits two when `mask` and `flip` are both
// constants.
__device__ inline uint32_t MaskAndFlip(uint32_t bits, uint32_t mask, uint32_t flip) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, (0xf0 & 0xcc) ^ 0xaa;"
      : "=r"(result)
      : "r"(bits), "r"(mask), "r"(flip));
  return result;
}

// Byte i of the result is chosen by nibble i of `selectors`. The nibble's low three bits pick one
// of the eight bytes of `low` and `high`. If its top bit is set, that byte's sign fills the
// result's.
__device__ inline uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selectors));
  return result;
}

// 1 / x within one unit in the last place. Subnormal numbers count as 0.
__device__ inline float FastReciprocal(float x) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

// 2^x within two units in the last place. Exact at 0, and 0 where the result is subnormal.
__device__ inline float FastExp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

}  // namespace reprise::cuda
