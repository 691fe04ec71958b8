// The arithmetic of an Epilogue. The matmul calls it on its sums, and so does the kernel that
// follows cuBLASLt, so both routes agree to the bit.
#pragma once

#include "kernels/cuda/common.cuh"

namespace reprise::cuda {

__device__ inline float LoadOther(const Epilogue& epilogue, int row, int column) {
  if (epilogue.other == nullptr) return 0;
  return epilogue.other[int64_t{row} * epilogue.out.width + column];
}

__device__ inline void Finish(const Epilogue& epilogue, int row, int column, float value,
                              float other) {
  constexpr float kLog2E = 1.4426950408889634F;
  if (epilogue.bias != nullptr) value += epilogue.bias[column];
  if (epilogue.kind == Epilogue::Kind::kAdd) {
    value += other;
  } else if (epilogue.kind == Epilogue::Kind::kGate) {
    if (epilogue.other_bias != nullptr) other += epilogue.other_bias[column];
    value = __fdividef(value, 1.0F + FastExp2(-kLog2E * value)) * other;
  }
  Store(epilogue.out, row, column, value);
}

}  // namespace reprise::cuda
