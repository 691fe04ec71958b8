#include "engine/backend/reference/reference_backend.h"
#include "tests/support/backends.h"

namespace reprise {

std::vector<BackendUnderTest> BackendsUnderTest() {
  return {{"reference", CreateReferenceBackend}};
}

}  // namespace reprise
