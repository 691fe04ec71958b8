// The arithmetic of an Epilogue. Our matmuls and the kernels that follow a cuBLASLt matmul all
// call these functions, so they agree to the bit.
#pragma once

#include "kernels/cuda/common.cuh"

namespace reprise::cuda {

__device__ inline float LoadOther(const Epilogue& epilogue, int row, int column) {
  if (epilogue.other == nullptr) return 0;
  return epilogue.other[int64_t{row} * epilogue.out.width + column];
}

// `column` and out.width must be even.
__device__ inline float2 LoadOtherPair(const Epilogue& epilogue, int row, int column) {
  if (epilogue.other == nullptr) return make_float2(0, 0);
  return *reinterpret_cast<const float2*>(epilogue.other + int64_t{row} * epilogue.out.width +
                                          column);
}

__device__ inline float EpilogueValue(const Epilogue& epilogue, int column, float value,
                                      float other) {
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

// Applies the epilogue to one value and stores the result.
__device__ inline void Finish(const Epilogue& epilogue, int row, int column, float value,
                              float other) {
  Store(epilogue.out, row, column, EpilogueValue(epilogue, column, value, other));
}

// Finishes `column` and the next. `column` and out.width must be even.
__device__ inline void FinishPair(const Epilogue& epilogue, int row, int column, float2 values,
                                  float2 others) {
  StorePair(epilogue.out, row, column, EpilogueValue(epilogue, column, values.x, others.x),
            EpilogueValue(epilogue, column + 1, values.y, others.y));
}

}  // namespace reprise::cuda
