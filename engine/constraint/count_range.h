// How many characters, items or properties a value may have.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

namespace reprise::constraint {

struct Counts {
  static constexpr int32_t kUnbounded = std::numeric_limits<int32_t>::max();

  int32_t min = 0;
  int32_t max = kUnbounded;

  bool empty() const { return min > max; }
  bool Contains(int64_t count) const { return min <= count && count <= max; }
  Counts operator&(Counts other) const {
    return {std::max(min, other.min), std::min(max, other.max)};
  }
  auto operator<=>(const Counts&) const = default;
};

}  // namespace reprise::constraint
