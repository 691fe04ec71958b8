// Runs commands on an idle card, and times them.
#pragma once

#include <cstdint>

#include "engine/backend/vulkan/commands.h"

namespace reprise::vulkan {

// Records the commands, submits them and waits. Returns the microseconds from the submission on.
absl::StatusOr<double> MicrosecondsOf(Device& device, const CommandPool::Body& body);

// The bytes that the card reads and writes in a microsecond, when it copies within its own memory.
// The copies have `bytes` bytes, or a quarter of the free memory if that is less.
absl::StatusOr<double> CopyRateOf(Device& device, int64_t bytes);

}  // namespace reprise::vulkan
