// The back end for NVIDIA cards of compute capability 8.0 and newer.
#pragma once

#include <memory>

#include "engine/backend/backend.h"

namespace reprise {

// Uses the card that options.device names, or else the first visible one.
absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(const BackendOptions& options);

}  // namespace reprise
