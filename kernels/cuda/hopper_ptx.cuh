// Wrappers for the instructions that only Hopper (sm_90a) has: bulk copies by the copy engine
// (TMA), the barriers that count their bytes (mbarrier), clusters of blocks, and the tensor-core
// step of a warpgroup of four warps (wgmma). The emulation in tests/backend/cuda replaces this
// header with a host version of each function.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstdint>

#include "kernels/cuda/ptx.cuh"

namespace reprise::cuda {

// Describes a matrix of 16-bit values to the copy engine, with the number of rows in a box, the
// rectangle that one copy moves. A box is 64 values wide, and arrives in shared memory in
// SharedTile's layout, at an address that must be aligned to 1,024 bytes. Any part of a box outside
// the matrix arrives as zeros.
using TensorMap = CUtensorMap;

inline cudaError_t MakeTensorMap(const void* matrix, int rows, int width, int box_rows,
                                 TensorMap& map) {
  void* encode = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t error =
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault);
#else
  const cudaError_t error =
      cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &encode, cudaEnableDefault);
#endif
  if (error != cudaSuccess) return error;
  const cuuint64_t size[] = {static_cast<cuuint64_t>(width), static_cast<cuuint64_t>(rows)};
  const cuuint64_t row_bytes = width * sizeof(uint16_t);
  const cuuint32_t box[] = {64, static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1};
  const CUresult result = reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(encode)(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, const_cast<void*>(matrix), size, &row_bytes, box,
      steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

// Waits for every thread of every block of the cluster, and makes their new barriers visible.
__device__ inline void SyncCluster() {
  asm volatile(
      "fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;" ::
          : "memory");
}

// A barrier in shared memory that goes through phases, counted from 0. A phase ends when it has had
// all its arrivals, and all the bytes that it was told to expect.
using PhaseBarrier = uint64_t;

__device__ inline void InitBarrier(PhaseBarrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(SharedAddress(&barrier)),
               "r"(arrivals)
               : "memory");
}

__device__ inline void ArriveAndExpect(PhaseBarrier& barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(SharedAddress(&barrier)),
      "r"(bytes)
      : "memory");
}

// Arrives at the barrier that lies at the same place in the cluster's block `rank`.
__device__ inline void ArriveInBlock(PhaseBarrier& barrier, int rank) {
  asm volatile(
      "{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      " mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(SharedAddress(&barrier)),
      "r"(rank)
      : "memory");
}

// The whole warp waits until the phase with this parity has ended. The number of tries is limited,
// so that a bug fails the launch and cannot hang the card.
__device__ inline void WaitForPhase(PhaseBarrier& barrier, int parity) {
  asm volatile(
      "{.reg .pred ended, may_retry; .reg .u32 tries; mov.u32 tries, 0;"
      " again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @ended bra done;"
      " add.u32 tries, tries, 1; setp.lt.u32 may_retry, tries, 0x400000; @may_retry bra again; "
      "trap;"
      " done:}" ::"r"(SharedAddress(&barrier)),
      "r"(parity)
      : "memory");
  __syncwarp();
}

// Starts to copy the box at (row, column) to `shared`, and counts its bytes at `barrier`. `blocks`
// has a bit for the rank of each block of the cluster that receives the box. Every receiver uses
// the same offsets for `shared` and `barrier`. A box that is `read_once` is evicted first from the
// L2 cache.
__device__ inline void CopyBox(void* shared, const TensorMap& map, int row, int column,
                               PhaseBarrier& barrier, uint16_t blocks, bool read_once) {
  uint64_t policy;
  if (read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  const bool is_for_others_too = (blocks & (blocks - 1)) != 0;
  if (is_for_others_too) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5, %6;" ::"r"(
            SharedAddress(shared)),
        "l"(&map), "r"(column), "r"(row), "r"(SharedAddress(&barrier)), "h"(blocks), "l"(policy)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(SharedAddress(shared)),
        "l"(&map), "r"(column), "r"(row), "r"(SharedAddress(&barrier)), "l"(policy)
        : "memory");
  }
}

// Starts to copy aligned pieces of 16 bytes, and counts them at `barrier`.
__device__ inline void CopyBytes(void* shared, const void* global, int bytes,
                                 PhaseBarrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(SharedAddress(shared)),
      "l"(global), "r"(bytes), "r"(SharedAddress(&barrier))
      : "memory");
}

// The whole warp makes its plain stores to shared memory visible to wgmma, and waits for its lanes.
__device__ inline void PublishSharedStores() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncwarp();
}

// A whole warpgroup changes how many registers each of its threads has.
template <int kRegisters>
__device__ void GiveUpRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ void TakeRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// An asm statement has to name each register, so these list the sums of the 8-column tiles after
// the first, for each width in use: TILE(its index, its four operands).
// clang-format off
#define REPRISE_TILES_32(TILE) TILE(1, 4, 5, 6, 7) TILE(2, 8, 9, 10, 11) TILE(3, 12, 13, 14, 15)
#define REPRISE_TILES_40(TILE) REPRISE_TILES_32(TILE) TILE(4, 16, 17, 18, 19)
#define REPRISE_TILES_56(TILE) REPRISE_TILES_40(TILE) TILE(5, 20, 21, 22, 23) \
  TILE(6, 24, 25, 26, 27)
#define REPRISE_TILES_64(TILE) REPRISE_TILES_56(TILE) TILE(7, 28, 29, 30, 31)
#define REPRISE_TILES_80(TILE) REPRISE_TILES_64(TILE) TILE(8, 32, 33, 34, 35) \
  TILE(9, 36, 37, 38, 39)
#define REPRISE_TILES_112(TILE) REPRISE_TILES_80(TILE) TILE(10, 40, 41, 42, 43) \
  TILE(11, 44, 45, 46, 47) TILE(12, 48, 49, 50, 51) TILE(13, 52, 53, 54, 55)
#define REPRISE_TILES_128(TILE) REPRISE_TILES_112(TILE) TILE(14, 56, 57, 58, 59) \
  TILE(15, 60, 61, 62, 63)
#define REPRISE_TILES_144(TILE) REPRISE_TILES_128(TILE) TILE(16, 64, 65, 66, 67) \
  TILE(17, 68, 69, 70, 71)
#define REPRISE_TILES_160(TILE) REPRISE_TILES_144(TILE) TILE(18, 72, 73, 74, 75) \
  TILE(19, 76, 77, 78, 79)
#define REPRISE_TILES_224(TILE) REPRISE_TILES_160(TILE) TILE(20, 80, 81, 82, 83) \
  TILE(21, 84, 85, 86, 87) TILE(22, 88, 89, 90, 91) TILE(23, 92, 93, 94, 95) \
  TILE(24, 96, 97, 98, 99) TILE(25, 100, 101, 102, 103) TILE(26, 104, 105, 106, 107) \
  TILE(27, 108, 109, 110, 111)
#define REPRISE_TILES_256(TILE) REPRISE_TILES_224(TILE) TILE(28, 112, 113, 114, 115) \
  TILE(29, 116, 117, 118, 119) TILE(30, 120, 121, 122, 123) TILE(31, 124, 125, 126, 127)
#define REPRISE_TILE_TEXT(i, a, b, c, d) ", %" #a ", %" #b ", %" #c ", %" #d
#define REPRISE_SUMS(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define REPRISE_TILE_SUMS(i, a, b, c, d) , REPRISE_SUMS(i)
// One step, if the sums have this width. `text` names the inputs that follow it.
#define REPRISE_STEP(width, type, text, ...) \
  if constexpr (8 * kTiles == width) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." #type "." #type \
                 " {%0, %1, %2, %3" REPRISE_TILES_##width(REPRISE_TILE_TEXT) "}, " text ";" \
                 : REPRISE_SUMS(0) REPRISE_TILES_##width(REPRISE_TILE_SUMS) : __VA_ARGS__)
#define REPRISE_STEP_FROM_SHARED(width, inputs) \
  if constexpr (kType == Encoding::kBf16) { \
    REPRISE_STEP(width, bf16, inputs ", 1, 1, 1, 0, 0", "l"(a), "l"(b)); \
  } else { \
    REPRISE_STEP(width, f16, inputs ", 1, 1, 1, 0, 0", "l"(a), "l"(b)); \
  }
#define REPRISE_STEP_WITH_REGISTERS(width, type, text) \
  REPRISE_STEP(width, type, text, "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define REPRISE_STEP_FROM_REGISTERS(width, inputs, transposed) \
  if constexpr (kType == Encoding::kBf16) { \
    REPRISE_STEP_WITH_REGISTERS(width, bf16, inputs ", 1, 1, 1, " #transposed); \
  } else { \
    REPRISE_STEP_WITH_REGISTERS(width, f16, inputs ", 1, 1, 1, " #transposed); \
  }
// clang-format on

// The wgmma matrix descriptor for columns 16 * step to 16 * step + 15 of a box. Its fields count in
// units of 16 bytes. Groups of 8 rows are 1,024 bytes apart, with the 128-byte swizzle.
__device__ inline uint64_t DescribeStep(const void* box, int step) {
  constexpr uint64_t kLayout = uint64_t{1} << 62 | uint64_t{1024 / 16} << 32 | 1 << 16;
  constexpr uint32_t kOffsetMask = 0x3ffff;
  return kLayout | ((SharedAddress(box) & kOffsetMask) / 16 + 2 * step);
}

// The four warps of a warpgroup start sums[64 x 8 kTiles] += left * right^T, as four tensor-core
// steps of 16 terms from left to right. `left` is 64 rows and `right` 8 kTiles rows, both laid out
// as CopyBox leaves them. Warp w has rows 16w to 16w + 15 of each tile, as MultiplyTiles has them.
// Until WaitForProducts, only StartProduct may touch the sums, and the operands must not change.
template <Encoding kType, int kTiles>
__device__ void StartProduct(float (&sums)[kTiles][4], const void* left, const void* right) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const uint64_t a = DescribeStep(left, step);
    const uint64_t b = DescribeStep(right, step);
    REPRISE_STEP_FROM_SHARED(40, "%20, %21")
    REPRISE_STEP_FROM_SHARED(56, "%28, %29")
    REPRISE_STEP_FROM_SHARED(80, "%40, %41")
    REPRISE_STEP_FROM_SHARED(112, "%56, %57")
    REPRISE_STEP_FROM_SHARED(144, "%72, %73")
    REPRISE_STEP_FROM_SHARED(160, "%80, %81")
    REPRISE_STEP_FROM_SHARED(224, "%112, %113")
    REPRISE_STEP_FROM_SHARED(256, "%128, %129")
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// StartProduct with `left` in registers: each warp has its 16 rows in MultiplyTiles' layout. With
// kTransposed it starts sums += left * right instead, where `right` is a box of 64 rows.
template <Encoding kType, bool kTransposed = false, int kTiles>
__device__ void StartProduct(float (&sums)[kTiles][4], uint32_t (&left)[4][4], const void* right) {
#pragma unroll
  for (int i = 0; i < 16; ++i) asm volatile("" : "+r"(left[i / 4][i % 4])::"memory");
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const uint32_t(&a)[4] = left[step];
    if constexpr (kTransposed) {
      static_assert(kTiles == 8);
      // A step takes 16 rows. The same descriptor serves, since its groups of 8 rows are then
      // terms.
      const uint64_t b = DescribeStep(right, 0) + step * (16 * 128 / 16);
      REPRISE_STEP_FROM_REGISTERS(64, "{%32, %33, %34, %35}, %36", 1)
    } else {
      const uint64_t b = DescribeStep(right, step);
      REPRISE_STEP_FROM_REGISTERS(32, "{%16, %17, %18, %19}, %20", 0)
      REPRISE_STEP_FROM_REGISTERS(64, "{%32, %33, %34, %35}, %36", 0)
      REPRISE_STEP_FROM_REGISTERS(128, "{%64, %65, %66, %67}, %68", 0)
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all of the warpgroup's products but the latest kPending. With none pending, `sums` may
// be used again.
template <int kPending, int kTiles>
__device__ void WaitForProducts(float (&sums)[kTiles][4]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  if constexpr (kPending == 0) {
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
  }
}

}  // namespace reprise::cuda
