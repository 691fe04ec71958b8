// Digests of a checkpoint's settings, for the fingerprint. weight_hasher.h covers the weights.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/checkpoint/checkpoint.h"

namespace reprise {

// 64-bit XXH3, which is the same on every machine. To hash several pieces, pass the last result
// as `digest`.
uint64_t Digest(std::string_view bytes, uint64_t digest = 0);

// Hashes the checkpoint's `config` and `generation`, starting from `digest`. Returns 16 hex digits.
std::string IdentityOf(const Checkpoint& checkpoint, uint64_t digest = 0);

}  // namespace reprise
