// Chooses a kernel for each of a program's jobs: every matmul, and attention, in every bucket.
#pragma once

#include <span>
#include <vector>

#include "engine/backend/cuda/launch.h"
#include "engine/backend/gpu/kernel_choices.h"

namespace reprise::cuda {

std::vector<Operands> OperandsOf(const Program& program, KvCacheType kv_cache_type);

// Only the descriptions of the program's matrices are read.
std::vector<KernelJob> KernelJobsOf(const Program& program, KvCacheType kv_cache_type);

// `replays` come from OperandsOf. Overwrites the program's hidden and scratch memory.
//
// A program that is not worth timing uses what `choices` already knows, or else the baselines.
absl::StatusOr<ChosenKernels> ChooseKernels(const Queue& queue, const Program& program,
                                            std::span<const Operands> replays,
                                            LibraryMatmul& library, KernelChoices& choices);

}  // namespace reprise::cuda
