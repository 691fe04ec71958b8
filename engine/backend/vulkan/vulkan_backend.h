// The back end for any card with a Vulkan 1.1 driver.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "engine/backend/backend.h"
#include "engine/backend/vulkan/tuning.h"

namespace reprise {

// Lets a test replace what the back end would learn from the machine.
struct VulkanOverrides {
  std::filesystem::path root = "/";              // Holds proc/ and sys/.
  std::optional<int64_t> submission_work_limit;  // Replaces SubmissionLimitOf(card).
  std::optional<vulkan::TuningOptions> tuning;
};

// A driver that runs on the CPU, such as lavapipe, is refused unless `allow_software`.
absl::StatusOr<std::unique_ptr<Backend>> CreateVulkanBackend(const BackendOptions& options,
                                                             bool allow_software,
                                                             const VulkanOverrides& overrides = {});

}  // namespace reprise
