// Tries each route of a program's Linears on the card.
#pragma once

#include <span>

#include "engine/backend/cuda/launch_linear.h"
#include "engine/backend/gpu/kernel_choices.h"

namespace reprise::cuda {

// A route for every Linear in every bucket. It overwrites the program's hidden and scratch memory.
//
// Only a model whose weights overflow the L2 cache is timed. A smaller one would time that cache,
// and so would the single ops that `verify` compiles: those take what `choices` already knows, or
// else the baseline.
absl::StatusOr<LinearRoutes> ChooseLinearRoutes(const Queue& queue, const Program& program,
                                                std::span<const Operands> replays,
                                                LibraryMatmul& library, KernelChoices& choices);

}  // namespace reprise::cuda
