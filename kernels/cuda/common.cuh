// What all the kernels share: launching, reductions, stores with rounding, and swizzled tiles in
// shared memory.
#pragma once

#include <cstdint>
#include <string>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/ptx.cuh"
#include "kernels/encodings/float16.h"

namespace reprise::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr float kLog2E = 1.4426950408889634F;

constexpr int CountTiles(int size, int tile) { return (size + tile - 1) / tile; }

constexpr uint32_t InBothHalves(uint32_t half) { return half << 16 | half; }

// Part of a kernel's name.
inline std::string TileName(int rows, int columns, int stages) {
  return std::to_string(rows) + "x" + std::to_string(columns) + ", " + std::to_string(stages) +
         " stages";
}

// Each group of `cluster_blocks` consecutive blocks is a cluster: its blocks run at the same time,
// and can access each other's shared memory.
template <typename Args>
cudaError_t Launch(const Queue& queue, void (*kernel)(Args), dim3 grid, int threads,
                   int shared_bytes, const Args& args, unsigned cluster_blocks = 1) {
  constexpr int kSharedBytesWithoutAsking = 48 * 1024;
  if (shared_bytes > kSharedBytesWithoutAsking) {
    const cudaError_t error = cudaFuncSetAttribute(
        kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, queue.shared_bytes);
    if (error != cudaSuccess) return error;
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = grid;
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = queue.stream;
  cudaLaunchAttribute attributes[2] = {};
  config.attrs = attributes;
  if (queue.overlap) {
    cudaLaunchAttribute& overlap = attributes[config.numAttrs++];
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
  }
  if (cluster_blocks > 1) {
    cudaLaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {cluster_blocks, 1, 1};
  }
  return cudaLaunchKernelEx(&config, kernel, args);
}

__device__ inline int Lane() { return threadIdx.x % kWarpSize; }
__device__ inline int Warp() { return threadIdx.x / kWarpSize; }

__device__ inline float Sigmoid(float x) { return 1.0F / (1.0F + expf(-x)); }

struct Plus {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};
struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
  __device__ uint64_t operator()(uint64_t a, uint64_t b) const { return a > b ? a : b; }
};

// Reduces over each group of kLanes consecutive lanes. Every lane of a group gets the result.
template <int kLanes = kWarpSize, typename T, typename Combine>
__device__ T WarpReduce(T value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  }
  return value;
}

// Every thread gets the result. `per_warp` is shared memory, and is free again on return.
template <int kThreads, typename T, typename Combine>
__device__ T BlockReduce(T value, Combine combine, T* per_warp) {
  constexpr int kWarps = kThreads / kWarpSize;
  value = WarpReduce(value, combine);
  if (Lane() == 0) per_warp[Warp()] = value;
  __syncthreads();
  value = WarpReduce<kWarps>(per_warp[Lane() % kWarps], combine);
  __syncthreads();
  return value;
}

__device__ inline uint32_t RoundPair(Encoding type, float low, float high) {
  return type == Encoding::kBf16 ? RoundPair<Encoding::kBf16>(low, high)
                                 : RoundPair<Encoding::kF16>(low, high);
}

// Value `at` of an array of floats of this type.
__device__ inline float LoadWeight(const void* table, Encoding type, int64_t at) {
  if (type == Encoding::kF32) return static_cast<const float*>(table)[at];
  const uint16_t bits = static_cast<const uint16_t*>(table)[at];
  return type == Encoding::kBf16 ? Bf16ToFloat(bits) : F16ToFloat(bits);
}

__device__ inline void Store(const OutputRows& out, int row, int column, float value) {
  const int64_t at = int64_t{row} * out.width + column;
  if (out.type == Encoding::kF32) {
    static_cast<float*>(out.data)[at] = value;
  } else {
    static_cast<uint16_t*>(out.data)[at] = RoundPair(out.type, value, 0);
  }
}

// Stores to `column` and the next. `column` and out.width must be even.
__device__ inline void StorePair(const OutputRows& out, int row, int column, float a, float b) {
  const int64_t at = (int64_t{row} * out.width + column) / 2;
  if (out.type == Encoding::kF32) {
    static_cast<float2*>(out.data)[at] = make_float2(a, b);
  } else {
    static_cast<uint32_t*>(out.data)[at] = RoundPair(out.type, a, b);
  }
}

// Rows of 16-bit values in shared memory, addressed in "pieces" of 16 bytes. The pieces of each row
// are swizzled to avoid bank conflicts: LoadTiles reads the same piece of eight rows at once, and
// those eight pieces cover every bank.
inline constexpr int kPieceValues = 8;
template <int kRows, int kWidth>
struct SharedTile {
  static constexpr int kRowPieces = kWidth / kPieceValues;
  static_assert(kRowPieces % 8 == 0);

  __device__ uint4* Piece(int row, int piece) {
    return &pieces[row][piece & ~7] + ((piece ^ row) & 7);
  }

  uint4 pieces[kRows][kRowPieces];
};

}  // namespace reprise::cuda
