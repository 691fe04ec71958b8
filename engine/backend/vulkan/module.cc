// The entry point of libreprise_vulkan.so.
#include "engine/backend/module.h"

#include "engine/backend/vulkan/vulkan_backend.h"

void RepriseCreateBackend(const reprise::BackendOptions& options, bool allow_software,
                          absl::StatusOr<std::unique_ptr<reprise::Backend>>& result) {
  result = reprise::CreateVulkanBackend(options, allow_software);
}
