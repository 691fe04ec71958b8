// Turns a replay's ops into kernel launches for one bucket. The same code serves to capture a CUDA
// graph and to run eagerly.
#pragma once

#include <map>
#include <string>

#include "absl/status/status.h"
#include "engine/backend/cuda/library_matmul.h"
#include "engine/backend/cuda/operands.h"
#include "engine/backend/gpu/buckets.h"

namespace reprise::cuda {

// What all the launches of one step share.
struct LaunchContext {
  const Queue& queue;
  const Program& program;
  const LibraryMatmul& library;
  const DeviceStep* step;  // In device memory.
  Bucket bucket;

  RowCount RowsOf(const Slot& slot) const {
    return slot.extent == Extent::kOutputs ? RowCount{&step->outputs.count, bucket.outputs}
                                           : RowCount{&step->rows.count, bucket.rows};
  }
};

// Fails, naming the op and the limit, if `graph` has a shape that the kernels do not support.
absl::Status CheckSupported(const Graph& graph);

struct LinearRoute;
// The chosen route for each Linear, keyed by DescribeLinear (see launch_linear.h).
using LinearRoutes = std::map<std::string, LinearRoute>;

absl::Status LaunchOp(const LaunchContext& context, const Operands& operands, const Op& op,
                      const LinearRoutes& routes);

}  // namespace reprise::cuda
