// The memory layout of a page of the KV cache. Numbers are F16, saturated at the largest finite
// value. Each head has its keys and then its values, both in the panel layout of panels.h, so that
// attention is two small matmuls:
//   keys    [head size][16 tokens]                    a lane for each token
//   values  [head size / 16][16 tokens][16 numbers]   a lane for each number of the output
#pragma once

#include <cstdint>

#include "kernels/cpu/panels.h"

namespace reprise::cpu {

inline constexpr int kKvValueBytes = 2;
inline constexpr int kKvPageTokens = kPanelRows;

struct KvLayout {
  static constexpr int64_t kValuePanelBytes = kKvPageTokens * kPanelRows * kKvValueBytes;

  int64_t heads = 0;
  int64_t head_size = 0;

  constexpr int64_t value_panels() const { return CeilDiv(head_size, kPanelRows); }
  constexpr int64_t key_bytes() const { return head_size * kKvPageTokens * kKvValueBytes; }
  constexpr int64_t head_bytes() const { return key_bytes() + value_panels() * kValuePanelBytes; }
  constexpr int64_t page_bytes() const { return heads * head_bytes(); }
};

}  // namespace reprise::cpu
