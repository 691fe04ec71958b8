// Runs a matmul's candidate kernels on the card, to compare their bits and their speed.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/backend/gpu/kernel_choices.h"
#include "engine/backend/vulkan/matmul_kernels.h"
#include "engine/backend/vulkan/transfers.h"
#include "engine/graph/program.h"

namespace reprise::vulkan {

// What it takes to run a program on a card.
struct CardAccess {
  Device& device;
  Pipelines& pipelines;
  Transfers& transfers;
  int64_t work_limit;  // As for PlanSubmissions.
};

// A matmul of one op, with the weights of each replay in which that op has the same description.
struct MatmulUses {
  const Graph* graph;
  const Op* op;
  Matmul matmul;
  std::vector<const Bindings*> replays;
};

// Returns the index of the kernel that `choices` takes for the job. Overwrites the program's hidden
// and scratch memory.
absl::StatusOr<int> ChooseByTrial(const CardAccess& card, const Program& program,
                                  const KernelJob& job, const MatmulUses& uses,
                                  std::span<const MatmulKernel> kernels, KernelChoices& choices);

}  // namespace reprise::vulkan
