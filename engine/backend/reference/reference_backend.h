// The back end that the others are compared with: plain scalar FP32 on one thread, with no fusion.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace reprise {

absl::StatusOr<std::unique_ptr<Backend>> CreateReferenceBackend(const BackendOptions& options);

// A reference back end that quantises activations to integers, and the KV cache to FP8, if
// `rounding` does. Those roundings are too coarse to be covered by a tolerance.
std::unique_ptr<Backend> CreateReferenceLike(const Rounding& rounding);

}  // namespace reprise
