// Rounds keys and values as an FP8 cache does.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "engine/backend/reference/integer_runs.h"
#include "kernels/encodings/kv_cache_type.h"

namespace reprise::reference {

inline void RoundHeadsToFp8(std::span<float> heads, int64_t head_size) {
  for (; !heads.empty(); heads = heads.subspan(head_size)) {
    const std::span<float> head = heads.first(head_size);
    const bool has_nan = std::ranges::any_of(head, [](float x) { return std::isnan(x); });
    const float scale = Fp8CacheScale(has_nan ? NAN : LargestMagnitude(head));
    for (float& number : head) number = RoundForFp8Cache(number, scale);
  }
}

}  // namespace reprise::reference
