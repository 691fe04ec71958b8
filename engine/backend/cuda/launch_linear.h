// The routes by which a Linear can run, and launching one.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/backend/cuda/launch.h"

namespace reprise::cuda {

// Usually a Linear is one launch of `kernel`, with every weight and epilogue in it. Without one,
// each product goes to the workspace, and its epilogue is a launch of its own: that is for
// cuBLASLt, for F32 weights, and for weights that need different kernels.
struct LinearRoute {
  std::string name;
  std::optional<MatmulKernel> kernel;
  // For each of the op's linears that cuBLASLt takes, by its index.
  std::map<int, LibraryMatmul::Algorithm> algorithms;
};

// A plain Linear is a fused one with nothing else in it. Empty for any other op.
std::optional<op::FusedLinear> AsFusedLinear(const Op& op);

// All that decides which route is best for `op` with this many rows, in words.
std::string DescribeLinear(const Operands& operands, const op::FusedLinear& op, int rows);

// The routes through our own kernels, with the baseline first.
std::vector<LinearRoute> OwnRoutes(const Queue& queue, const Operands& operands,
                                   const op::FusedLinear& op, int rows);
absl::StatusOr<std::vector<LinearRoute>> LibraryRoutes(LibraryMatmul& library,
                                                       const Operands& operands,
                                                       const op::FusedLinear& op, int rows);

absl::Status LaunchLinear(const LaunchContext& context, const Operands& operands,
                          const op::FusedLinear& op, const LinearRoute& route);

}  // namespace reprise::cuda
