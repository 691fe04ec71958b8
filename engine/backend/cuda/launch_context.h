// What the launches of one step share.
#pragma once

#include "engine/backend/cuda/library_matmul.h"
#include "engine/backend/cuda/operands.h"
#include "engine/backend/gpu/buckets.h"

namespace reprise::cuda {

struct LaunchContext {
  Queue queue;
  const Program& program;
  const LibraryMatmul& library;
  const DeviceStep* step;  // In device memory.
  Bucket bucket;

  RowCount RowsOf(const Slot& slot) const {
    return slot.extent == Extent::kOutputs ? RowCount{&step->outputs.count, bucket.outputs}
                                           : RowCount{&step->rows.count, bucket.rows};
  }
};

inline absl::Status Launched(cudaError_t error) { return Check(error, "launching a kernel"); }

}  // namespace reprise::cuda
