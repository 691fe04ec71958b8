// The memory of an AMD APU, as the kernel counts it.
//
// Firmware reserves part of the machine's memory for the card, from 512 MiB to 96 GiB, and the host
// never sees that part. Vulkan does not tell its size: RADV adds what the card may borrow from the
// host, and reports two thirds of the sum as the local heap. Local allocations fill the reserved
// memory first and then borrow, whatever the heap's size.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "engine/backend/vulkan/card.h"

namespace reprise::vulkan {

// Free bytes, after what all processes have taken.
struct ApuMemory {
  int64_t reserved;    // amdgpu's "VRAM".
  int64_t borrowable;  // amdgpu's "GTT". The host may have less than this to lend.
};

// Empty for any other kind of card, or where sysfs is not mounted. `root` is the folder that holds
// sys/.
std::optional<ApuMemory> FreeApuMemory(const Card& card, const std::filesystem::path& root);

}  // namespace reprise::vulkan
