// The back end for any card with a Vulkan 1.1 driver.
#pragma once

#include <memory>

#include "engine/backend/backend.h"

namespace reprise {

// A driver that runs on the CPU, such as lavapipe, is refused unless `allow_software`.
absl::StatusOr<std::unique_ptr<Backend>> CreateVulkanBackend(const BackendOptions& options,
                                                             bool allow_software);

}  // namespace reprise
