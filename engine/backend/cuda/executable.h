// A program as one flat CUDA graph for each bucket.
#pragma once

#include <memory>

#include "engine/backend/backend.h"
#include "kernels/cuda/kernels.h"

namespace reprise::cuda {

absl::StatusOr<std::unique_ptr<Executable>> CompileProgram(const Queue& queue,
                                                           const Program& program,
                                                           const BackendOptions& options);

}  // namespace reprise::cuda
