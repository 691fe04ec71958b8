// The arithmetic of an Epilogue. The matmul calls it on its sums, and so does the kernel that
// follows cuBLASLt, so both routes agree to the bit.
#pragma once

#include "kernels/cuda/common.cuh"

namespace reprise::cuda {

__device__ inline float LoadOther(const Epilogue& epilogue, int row, int column) {
  if (epilogue.other == nullptr) return 0;
  return epilogue.other[int64_t{row} * epilogue.out.width + column];
}

// The column and the width are even.
__device__ inline float2 LoadOtherPair(const Epilogue& epilogue, int row, int column) {
  if (epilogue.other == nullptr) return make_float2(0, 0);
  return *reinterpret_cast<const float2*>(epilogue.other + int64_t{row} * epilogue.out.width +
                                          column);
}

__device__ inline float Combine(const Epilogue& epilogue, int column, float value, float other) {
  constexpr float kLog2E = 1.4426950408889634F;
  if (epilogue.bias != nullptr) value += epilogue.bias[column];
  if (epilogue.kind == Epilogue::Kind::kAdd) {
    value += other;
  } else if (epilogue.kind == Epilogue::Kind::kGate) {
    if (epilogue.other_bias != nullptr) other += epilogue.other_bias[column];
    value = __fdividef(value, 1.0F + FastExp2(-kLog2E * value)) * other;
  }
  return value;
}

__device__ inline void Finish(const Epilogue& epilogue, int row, int column, float value,
                              float other) {
  Store(epilogue.out, row, column, Combine(epilogue, column, value, other));
}

// For `column` and the next. The column and the width are even.
__device__ inline void FinishPair(const Epilogue& epilogue, int row, int column, float2 values,
                                  float2 others) {
  StorePair(epilogue.out, row, column, Combine(epilogue, column, values.x, others.x),
            Combine(epilogue, column + 1, values.y, others.y));
}

}  // namespace reprise::cuda
