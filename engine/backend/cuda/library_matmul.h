// cuBLASLt's matmuls for 16-bit weights.
#pragma once

#include <cublasLt.h>

#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/cuda/runtime.h"

namespace reprise::cuda {

class LibraryMatmul {
 public:
  using Algorithm = cublasLtMatmulAlgo_t;

  // Unless `any_bits`, algorithms that are known to split a sum are left out.
  LibraryMatmul(cudaStream_t stream, bool any_bits) : stream_(stream), any_bits_(any_bits) {}

  // The library's suggestions, best first. None unless the weight is F16 or BF16.
  absl::StatusOr<std::vector<Algorithm>> Algorithms(const Binding& weight, int rows);

  // out[rows, weight's rows] = x * weight^T in FP32, padding rows included. `x` has the weight's
  // encoding. An algorithm has to run once, which loads its kernel, before it is captured.
  absl::Status Multiply(const Algorithm& algorithm, const Binding& weight, int rows, const void* x,
                        float* out) const;

 private:
  absl::Status Start();

  cudaStream_t stream_;
  bool any_bits_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  DeviceMemory workspace_;
};

}  // namespace reprise::cuda
