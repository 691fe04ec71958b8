#include "tests/support/backends.h"

#include "engine/backend/cpu/cpu_backend.h"
#include "kernels/cpu/kernels.h"

namespace reprise {
namespace cpu::emulated_avx512 {
extern const Kernels kKernels;
}

std::vector<BackendUnderTest> BackendsUnderTest() {
  return {{"emulated_avx512", [](const BackendOptions& options) {
             return CreateCpuBackend(options, "emulated avx512", cpu::emulated_avx512::kKernels);
           }}};
}

}  // namespace reprise
