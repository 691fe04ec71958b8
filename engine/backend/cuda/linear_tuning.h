// Chooses the fastest route for each of a program's Linears, by trying them on the card.
#pragma once

#include <span>

#include "engine/backend/cuda/launch_linear.h"
#include "engine/backend/gpu/kernel_choices.h"

namespace reprise::cuda {

// Returns a route for every Linear in every bucket. Overwrites the program's hidden and scratch
// memory.
//
// Only a model whose weights overflow the L2 cache is timed. Timing a smaller model, or one of the
// single ops that `verify` compiles, would measure the cache instead of memory. Those programs use
// what `choices` already knows, or else the baseline.
absl::StatusOr<LinearRoutes> ChooseLinearRoutes(const Queue& queue, const Program& program,
                                                std::span<const Operands> replays,
                                                LibraryMatmul& library, KernelChoices& choices);

}  // namespace reprise::cuda
