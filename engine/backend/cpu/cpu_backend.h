// The back end that runs on the host's own cores.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace reprise {
namespace cpu {
struct Kernels;
}

// The instruction sets that this machine can run, fastest first: "avx512", "avx2" and "portable".
// The last is always there.
std::vector<std::string> CpuPaths();

// Uses the first of CpuPaths().
absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(const BackendOptions& options);

// Uses `path`, which must be one of CpuPaths().
absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(const BackendOptions& options,
                                                          std::string_view path);

// Uses `kernels`, which outlive it, and calls them `path`.
absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(const BackendOptions& options,
                                                          std::string_view path,
                                                          const cpu::Kernels& kernels);

}  // namespace reprise
