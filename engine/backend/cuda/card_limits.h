// Measures the most that the card can do, so that a kernel's time can be stated as a share of it.
#pragma once

#include "absl/status/statusor.h"
#include "engine/backend/cuda/library_matmul.h"
#include "engine/backend/kernel_report.h"

namespace reprise::cuda {

// The copy rate counts bytes read and bytes written. The matrix rate is cuBLASLt's in BF16.
absl::StatusOr<CardLimits> MeasureLimits(const Queue& queue, LibraryMatmul& library);

}  // namespace reprise::cuda
