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
class ThreadPool;
}  // namespace cpu

// The paths (instruction sets) that this processor can run, fastest first, out of "avx512", "avx2",
// "i8mm", "dotprod" and "portable". The list always includes "portable".
std::vector<std::string> CpuPaths();

// Uses the first of CpuPaths().
absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(const BackendOptions& options);

// Uses `path`, which must be one of CpuPaths().
absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(const BackendOptions& options,
                                                          std::string_view path);

// For tests and benchmarks: runs on `pool`, whatever options.threads is.
absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(const BackendOptions& options,
                                                          std::string_view path,
                                                          std::unique_ptr<cpu::ThreadPool> pool);

// For tests and benchmarks: uses `kernels`, which must outlive the back end, and reports them as
// `path`.
absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(const BackendOptions& options,
                                                          std::string_view path,
                                                          const cpu::Kernels& kernels);

}  // namespace reprise
