// The back ends that need no GPU: `reference`, and `cpu` with each instruction set of this
// processor.
#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/reference/reference_backend.h"
#include "tests/support/backends.h"

namespace reprise {

std::vector<BackendUnderTest> BackendsUnderTest() {
  std::vector<BackendUnderTest> backends = {{"reference", CreateReferenceBackend}};
  for (const std::string& path : CpuPaths()) {
    backends.push_back({"cpu_" + path, [path](const BackendOptions& options) {
                          return CreateCpuBackend(options, path);
                        }});
  }
  return backends;
}

}  // namespace reprise
