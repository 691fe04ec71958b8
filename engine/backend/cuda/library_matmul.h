// cuBLASLt for wide batches, with one algorithm pinned for each shape of weight.
#pragma once

#include <cublasLt.h>

#include <compare>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/cuda/runtime.h"
#include "engine/graph/program.h"
#include "kernels/cuda/kernels.h"

namespace reprise::cuda {

class LibraryMatmul {
 public:
  // Pins an algorithm for each 16-bit shape in `program`. Unless `any_bits`, an algorithm has to
  // give Matmul's results in every bucket that would use it, and a shape may get none.
  static absl::StatusOr<LibraryMatmul> Create(const Queue& queue, const Program& program,
                                              bool any_bits);

  bool Handles(const Binding& weight, int max_rows) const;

  // out[max_rows, weight's rows] = x * weight^T in FP32, padding rows included. `x` has the
  // weight's encoding.
  absl::Status Multiply(const Binding& weight, int max_rows, const void* x, float* out) const;

 private:
  struct WeightShape {
    int64_t columns;
    int64_t depth;
    Encoding encoding;

    auto operator<=>(const WeightShape&) const = default;
  };
  // A weight that stands for its shape, and the input with the most rows that such a weight gets.
  struct Use {
    Binding weight;
    const Slot* x = nullptr;
  };
  struct Pin {
    cublasLtMatmulAlgo_t algorithm;
    int min_rows;
  };

  static WeightShape ShapeOf(const Binding& weight);
  static std::map<WeightShape, Use> UsesIn(const Program& program);
  absl::Status Start();
  absl::StatusOr<std::optional<Pin>> Choose(const Program& program, const Use& use, bool any_bits);
  absl::StatusOr<std::vector<cublasLtMatmulAlgo_t>> Candidates(const Binding& weight, int rows,
                                                               bool any_bits) const;
  absl::Status Run(const cublasLtMatmulAlgo_t& algorithm, const Binding& weight, int rows,
                   const void* x, float* out) const;

  Queue queue_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  DeviceMemory workspace_;
  std::map<WeightShape, Pin> pins_;
};

}  // namespace reprise::cuda
