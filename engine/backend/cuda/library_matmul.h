// cuBLASLt's matmuls for 16-bit weights.
#pragma once

#include <cublasLt.h>

#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/cuda/runtime.h"

namespace reprise::cuda {

inline bool Is16Bit(Encoding encoding) {
  return encoding == Encoding::kF16 || encoding == Encoding::kBf16;
}

class LibraryMatmul {
 public:
  using Algorithm = cublasLtMatmulAlgo_t;

  // Algorithms that are known to split a sum are left out unless `fast_matmul`.
  LibraryMatmul(cudaStream_t stream, bool fast_matmul)
      : stream_(stream), fast_matmul_(fast_matmul) {}

  // The library's suggestions, best first. None unless the weight is F16 or BF16.
  absl::StatusOr<std::vector<Algorithm>> Algorithms(const Binding& weight, int rows);

  // out[rows, weight's rows] = x * weight^T in FP32, padding rows included. `x` has the weight's
  // encoding. An algorithm must have run once, to load its kernel, before it is captured in a
  // graph.
  absl::Status Multiply(const Algorithm& algorithm, const Binding& weight, int rows, const void* x,
                        float* out) const;

 private:
  absl::Status EnsureInitialized();

  cudaStream_t stream_;
  bool fast_matmul_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  DeviceMemory workspace_;
};

}  // namespace reprise::cuda
