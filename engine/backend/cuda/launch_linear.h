// The ways ("routes") in which a Linear op can run on a card, and launching one of them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/backend/cuda/launch.h"

namespace reprise::cuda {

// Usually a Linear is one launch of `kernel`, which covers every weight and epilogue. If `kernel`
// is empty, each product goes to the workspace and its epilogue is a separate launch. That form
// serves cuBLASLt, F32 weights, and weights that need different kernels.
struct LinearRoute {
  std::string name;
  std::optional<MatmulKernel> kernel;
  // The algorithm for each of the op's linears that cuBLASLt computes, by the linear's index.
  std::map<int, LibraryMatmul::Algorithm> algorithms;
};

// Returns a FusedLinear as it is, and wraps a plain Linear in one. Empty for any other op.
std::optional<op::FusedLinear> AsFusedLinear(const Op& op);

// Text that holds everything on which the best route depends: rows, shapes, encodings and fusions.
// It is the key under which a choice is remembered.
std::string DescribeLinear(const Operands& operands, const op::FusedLinear& op, int rows);

// The routes through our own kernels, with the baseline first.
std::vector<LinearRoute> OwnRoutes(const Queue& queue, const Operands& operands,
                                   const op::FusedLinear& op, int rows);
// The routes through cuBLASLt. None if the op has no 16-bit weight.
absl::StatusOr<std::vector<LinearRoute>> LibraryRoutes(LibraryMatmul& library,
                                                       const Operands& operands,
                                                       const op::FusedLinear& op, int rows);

absl::Status LaunchLinear(const LaunchContext& context, const Operands& operands,
                          const op::FusedLinear& op, const LinearRoute& route);

}  // namespace reprise::cuda
