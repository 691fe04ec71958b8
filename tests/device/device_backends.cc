#include "engine/backend/registry.h"
#include "tests/support/backends.h"

namespace reprise {

std::vector<BackendUnderTest> BackendsUnderTest() {
  return {{"cuda", [](const BackendOptions& options) { return CreateBackend("cuda", options); }}};
}

}  // namespace reprise
