// Launches the matmuls of a mixture of experts. Routes stay on the device: one kernel sorts the
// step's choices into tiles, and the matmul's blocks read which expert and rows each tile has.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/backend/cuda/launch_context.h"

namespace reprise::cuda {

// Everything but the rows on which the best kernel depends.
std::string DescribeExperts(const Operands& operands, const op::FusedExpertLinear& op);

struct ExpertKernel {
  std::string name;
  // One launch for all of the op. Empty for F32 weights, and for a gate whose two weights differ in
  // encoding. Each weight then takes its baseline.
  std::optional<MatmulKernel> whole;
};

// The ways to run the op in a bucket of `rows` rows, with the baseline first.
std::vector<ExpertKernel> ExpertKernels(const Operands& operands, const op::FusedExpertLinear& op,
                                        int rows);

absl::Status LaunchExperts(const LaunchContext& context, const Operands& operands,
                           const op::FusedExpertLinear& op, const ExpertKernel& kernel);

}  // namespace reprise::cuda
