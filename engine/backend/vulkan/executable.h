// Compiles a Program into reusable command buffers for each bucket.
#pragma once

#include <memory>

#include "engine/backend/backend.h"
#include "engine/backend/vulkan/tuning.h"

namespace reprise::vulkan {

// If `eager`, each step is instead recorded when it is submitted, for its exact size, and with the
// baseline kernels.
absl::StatusOr<std::unique_ptr<Executable>> CompileProgram(const CardAccess& card,
                                                           const Program& program, bool eager,
                                                           const TuningOptions& tuning,
                                                           KernelChoices& choices);

}  // namespace reprise::vulkan
