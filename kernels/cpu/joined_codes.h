// Moves the bits of a Q3_K or Q6_K block, whose codes a file splits over two fields, into the order
// that panels.h describes, and back.
#pragma once

#include <cstddef>

#include "kernels/encodings/encoding.h"

namespace reprise::cpu {

constexpr bool HasSplitCodes(Encoding encoding) {
  return encoding == Encoding::kQ3_K || encoding == Encoding::kQ6_K;
}

// Both work in place, and leave a block of any other encoding as it is.
void JoinCodes(Encoding encoding, std::byte* block);
void SplitCodes(Encoding encoding, std::byte* block);

}  // namespace reprise::cpu
