// How much host memory is free, inside or outside a container.
#pragma once

#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"

namespace reprise {

// The bytes that this process can still allocate without swapping: the minimum of MemAvailable and
// of the room left in each cgroup (v1 or v2) that contains the process. Cached files count as free.
// `root` is the folder that holds proc/ and sys/.
absl::StatusOr<int64_t> AvailableMemory(const std::filesystem::path& root = "/");

}  // namespace reprise
