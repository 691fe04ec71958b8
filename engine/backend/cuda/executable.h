// Compiles a Program into one flat CUDA graph for each bucket, or in eager mode into plain
// launches.
#pragma once

#include <memory>

#include "engine/backend/backend.h"
#include "engine/backend/gpu/kernel_choices.h"
#include "kernels/cuda/kernels.h"

namespace reprise::cuda {

absl::StatusOr<std::unique_ptr<Executable>> CompileProgram(const Queue& queue,
                                                           const Program& program,
                                                           const BackendOptions& options,
                                                           KernelChoices& choices);

}  // namespace reprise::cuda
