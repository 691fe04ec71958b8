// Chooses a kernel for each of a program's jobs: every matmul, in every bucket.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "engine/backend/vulkan/matmul_trial.h"

namespace reprise::vulkan {

struct TuningOptions {
  // A program with fewer bytes of weights, or with one replay such as `verify` compiles, is not
  // timed. It uses what has been chosen before, or else the baselines.
  int64_t min_timed_bytes = 0;
  // If set, gives the index of each job's kernel in place of any trial.
  std::function<size_t(const KernelJob&, std::span<const MatmulKernel>)> choose;
};

// Only the descriptions of the program's matrices are read.
std::vector<KernelJob> KernelJobsOf(const Features& features, const Program& program);

// Overwrites the program's hidden and scratch memory.
absl::StatusOr<ChosenKernels> ChooseKernels(const CardAccess& card, const Program& program,
                                            const TuningOptions& options, KernelChoices& choices);

}  // namespace reprise::vulkan
