// The memory layout of a page of the KV cache. Numbers are F16, saturated at the largest finite
// value, or FP8 codes. Each head has its keys and then its values, both in the panel layout of
// panels.h, so that attention is two small matmuls:
//   keys    [head size][16 tokens]                    a lane for each token
//   values  [head size / 16][16 tokens][16 numbers]   a lane for each number of the output
//   scales  [keys', then values'][16 tokens]          F16, and only with FP8
#pragma once

#include <cstdint>

#include "kernels/cpu/panels.h"
#include "kernels/encodings/kv_cache_type.h"

namespace reprise::cpu {

inline constexpr int kKvPageTokens = kPanelRows;
inline constexpr int kKvScaleBytes = 2;

struct KvLayout {
  int64_t heads = 0;
  int64_t head_size = 0;
  KvCacheType type = KvCacheType::kF16;

  constexpr bool is_fp8() const { return type == KvCacheType::kFp8; }
  // The size of one number of each lane.
  constexpr int64_t step_bytes() const { return is_fp8() ? kPanelRows : 2 * kPanelRows; }
  constexpr int64_t value_panels() const { return CeilDiv(head_size, kPanelRows); }

  // Offsets within a head.
  constexpr int64_t values_at() const { return head_size * step_bytes(); }
  constexpr int64_t key_scales_at() const {
    return values_at() + value_panels() * kKvPageTokens * step_bytes();
  }
  constexpr int64_t value_scales_at() const {
    return key_scales_at() + kKvPageTokens * kKvScaleBytes;
  }

  constexpr int64_t head_bytes() const {
    return key_scales_at() + (is_fp8() ? 2 * kKvPageTokens * kKvScaleBytes : 0);
  }
  constexpr int64_t page_bytes() const { return heads * head_bytes(); }
};

}  // namespace reprise::cpu
