// The RMS norm of one row, by one block. The norm kernel and the matmul that normalises its own
// input both call it, so they agree to the bit.
#pragma once

#include "kernels/cuda/common.cuh"

namespace reprise::cuda {

inline constexpr int kNormThreads = 128;
inline constexpr int kNormSharedBytes = kNormThreads / kWarpSize * sizeof(float);

// A norm's weight is read once per step, so it is not in the L2 cache unless it is prefetched.
__device__ inline void PrefetchNormWeight(const Norm& norm) {
  constexpr int kLineFloats = 32;
  for (int i = threadIdx.x * kLineFloats; i < norm.width; i += kNormThreads * kLineFloats) {
    PrefetchToL2(norm.weight + i);
  }
}

// Calls store(i, a, b) with results i and i + 1, for each even i. `per_warp` is shared memory.
template <typename StoreTwo>
__device__ void NormalizeRow(const Norm& norm, int64_t row, float* per_warp, StoreTwo store) {
  constexpr int kBatch = 10;  // Loads in flight for each thread: 5,120 values in one round.
  const auto* x = reinterpret_cast<const float4*>(norm.x + row * norm.width);
  const auto* weight = reinterpret_cast<const float4*>(norm.weight);
  const int quads = norm.width / 4;
  const auto load = [&](const float4* from, int first, float4(&batch)[kBatch]) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int at = first + i * kNormThreads;
      batch[i] = at < quads ? from[at] : make_float4(0, 0, 0, 0);
    }
  };

  float4 values[kBatch];
  float4 weights[kBatch];
  float squares = 0;
  for (int first = threadIdx.x; first < quads; first += kBatch * kNormThreads) {
    load(x, first, values);
#pragma unroll
    for (const float4& v : values) {
      squares += fmaf(v.x, v.x, v.y * v.y) + fmaf(v.z, v.z, v.w * v.w);
    }
  }
  const float mean = BlockReduce<kNormThreads>(squares, Plus(), per_warp) / norm.width;
  const float scale = 1.0F / sqrtf(mean + norm.epsilon);

  for (int first = threadIdx.x; first < quads; first += kBatch * kNormThreads) {
    load(x, first, values);
    load(weight, first, weights);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int at = first + i * kNormThreads;
      if (at >= quads) break;
      store(4 * at, values[i].x * scale * weights[i].x, values[i].y * scale * weights[i].y);
      store(4 * at + 2, values[i].z * scale * weights[i].z, values[i].w * scale * weights[i].w);
    }
  }
}

}  // namespace reprise::cuda
