// Tells whether another matmul gives the results of ours, on inputs with heavy cancellation.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "engine/backend/cuda/runtime.h"
#include "engine/backend/cuda/workspace.h"
#include "kernels/cuda/kernels.h"

namespace reprise::cuda {

class MatmulProbe {
 public:
  using Multiply = std::function<absl::Status(const void* x, float* out)>;

  // Makes `rows` inputs for a 16-bit weight, and our results for them, in `workspace`.
  static absl::StatusOr<MatmulProbe> Create(Queue queue, const Binding& weight, int rows,
                                            const LinearWorkspace& workspace);

  // Whether `multiply`, which works on the queue's stream, gets the first `rows` results too.
  absl::StatusOr<bool> Matches(int rows, const Multiply& multiply) const;

 private:
  absl::Status SetWord(int32_t value) const;
  int32_t* word() const { return reinterpret_cast<int32_t*>(word_.get()); }

  Queue queue_;
  int64_t columns_ = 0;
  LinearWorkspace workspace_ = {};
  DeviceMemory word_;  // First the row count, then each comparison's answer.
};

}  // namespace reprise::cuda
