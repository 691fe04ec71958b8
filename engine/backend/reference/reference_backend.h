// The back end that the others are compared with: plain scalar FP32 on one thread, with no fusion.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace reprise {

absl::StatusOr<std::unique_ptr<Backend>> CreateReferenceBackend(const BackendOptions& options);

// A reference back end that quantises activations to integers as `rounding` says, if it has an
// integer_run. That rounding is too coarse to be covered by a tolerance.
std::unique_ptr<Backend> CreateReferenceLike(const Rounding& rounding);

}  // namespace reprise
