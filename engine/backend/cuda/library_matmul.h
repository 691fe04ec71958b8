// cuBLASLt's matmuls, from 16-bit values to FP32.
#pragma once

#include <cublasLt.h>

#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/cuda/runtime.h"
#include "kernels/cuda/kernels.h"

namespace reprise::cuda {

inline bool Is16Bit(Encoding encoding) {
  return encoding == Encoding::kF16 || encoding == Encoding::kBf16;
}

// The queue for a kernel that may follow a call of the library. The library may enqueue work that
// is not a kernel, and only kernels can overlap.
inline Queue AfterLibrary(const Queue& queue) { return queue.WithoutOverlap(); }

// The sizes in out[rows, columns] = x[rows, depth] * weight[columns, depth]^T.
struct LibraryShape {
  Encoding type;  // Of x and the weight.
  int rows;
  int columns;
  int depth;
  int input_stride = depth;  // From one row of x, or of the weight, to the next.
  int out_stride = columns;
};

class LibraryMatmul {
 public:
  using Algorithm = cublasLtMatmulAlgo_t;

  // Algorithms that are known to split a sum are left out unless `fast_matmul`.
  LibraryMatmul(cudaStream_t stream, bool fast_matmul)
      : stream_(stream), fast_matmul_(fast_matmul) {}

  // The library's suggestions, best first.
  absl::StatusOr<std::vector<Algorithm>> Algorithms(const LibraryShape& shape);

  // Computes padding rows too. With `accumulate` it adds the finished sums to `out`. The pointers
  // are aligned to 256 bytes. An algorithm must have run once, to load its kernel, before it is
  // captured in a graph.
  absl::Status Multiply(const Algorithm& algorithm, const LibraryShape& shape, const void* weight,
                        const void* x, float* out, bool accumulate = false) const;

  // Room for quantised weights that have been decoded for the library. It may move when it grows,
  // and stays as it was if it cannot.
  absl::Status ReserveDecodedWeights(int64_t bytes);
  uint16_t* decoded_weights() const { return reinterpret_cast<uint16_t*>(decoded_weights_.get()); }

 private:
  absl::Status EnsureInitialized();

  cudaStream_t stream_;
  bool fast_matmul_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  DeviceMemory workspace_;
  DeviceMemory decoded_weights_;
  int64_t decoded_bytes_ = 0;
};

}  // namespace reprise::cuda
