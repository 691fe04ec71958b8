// Launches a Linear op by one of its routes.
#pragma once

#include "engine/backend/cuda/linear_route.h"
#include "engine/backend/cuda/pending_epilogues.h"

namespace reprise::cuda {

// First deals with the previous op's `pending` epilogues, and may leave its own there.
absl::Status LaunchLinear(const LaunchContext& context, const Operands& operands,
                          const op::FusedLinear& op, const LinearRoute& route,
                          PendingEpilogues& pending);

}  // namespace reprise::cuda
