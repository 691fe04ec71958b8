#include "engine/backend/registry.h"
#include "tests/backend/device/wanted_device.h"
#include "tests/support/backends.h"

namespace reprise {

// Both GPU back ends are listed. gpu-check selects one with --gtest_filter.
std::vector<BackendUnderTest> BackendsUnderTest() {
  const auto named = [](const char* name) -> BackendUnderTest {
    return {name, [name](BackendOptions options) {
              options.device = WantedDevice();
              return CreateBackend(name, options);
            }};
  };
  return {named("cuda"), named("vulkan")};
}

}  // namespace reprise
