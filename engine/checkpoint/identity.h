// Digests of a checkpoint's settings, for the fingerprint. weight_hasher.h covers the weights.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/checkpoint/checkpoint.h"

namespace reprise {

// 64-bit XXH3, which is the same on every machine. Pass a result back in to continue it.
uint64_t Digest(std::string_view bytes, uint64_t digest = 0);

// Sixteen hex digits for a checkpoint's settings, continuing `digest`.
std::string IdentityOf(const Checkpoint& checkpoint, uint64_t digest = 0);

}  // namespace reprise
