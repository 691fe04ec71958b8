// The back end that the others are held against: plain scalar FP32 on one thread, nothing fused.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace reprise {

absl::StatusOr<std::unique_ptr<Backend>> CreateReferenceBackend(const BackendOptions& options);

}  // namespace reprise
