// The back end that the others are held against: plain scalar FP32 on one thread, nothing fused.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace reprise {

absl::StatusOr<std::unique_ptr<Backend>> CreateReferenceBackend(const BackendOptions& options);

// The same, except that it turns activations into integers if `rounding` does, and as it does.
// That rounding is too coarse to be left to a tolerance.
std::unique_ptr<Backend> CreateReferenceLike(const Rounding& rounding);

}  // namespace reprise
