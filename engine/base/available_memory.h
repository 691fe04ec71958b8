#pragma once

#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"

namespace reprise {

// The bytes that this process can still take without swapping: the least of MemAvailable and of
// what each cgroup above it, v1 or v2, has left. Cached files count as free. `root` holds proc/ and
// sys/.
absl::StatusOr<int64_t> AvailableMemory(const std::filesystem::path& root = "/");

}  // namespace reprise
