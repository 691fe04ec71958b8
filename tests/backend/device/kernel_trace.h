// Records the kernels that this process runs on a CUDA card, cuBLASLt's and those inside graphs
// included, through CUPTI's activity records.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace reprise {

struct KernelRun {
  std::string name;  // Mangled.
  int64_t blocks = 0;
  uint64_t start_ns = 0;
  uint64_t end_ns = 0;
};

// Call it once, before the first CUDA graph is made.
absl::Status StartKernelTrace();

// The kernels that have run since the last call, in no particular order. The card must be idle.
absl::StatusOr<std::vector<KernelRun>> TakeKernelRuns();

}  // namespace reprise
