#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/checkpoint/checkpoint.h"

namespace reprise {

// 64-bit FNV-1a, which is the same in every build. Pass a result back in to continue it.
constexpr uint64_t Digest(std::string_view bytes, uint64_t digest = 0xcbf29ce484222325) {
  for (const char byte : bytes) digest = (digest ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return digest;
}

// Sixteen hex digits for a checkpoint's settings and a digest of its tensors.
std::string IdentityOf(const Checkpoint& checkpoint, uint64_t tensors);

}  // namespace reprise
