// An inclusive range of counts: of a string's characters, an array's items, an object's properties
// or a pattern's repetitions.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

namespace reprise::constraint {

struct CountRange {
  static constexpr int32_t kUnbounded = std::numeric_limits<int32_t>::max();

  int32_t min = 0;
  int32_t max = kUnbounded;

  bool empty() const { return min > max; }
  bool Contains(int64_t count) const { return min <= count && count <= max; }
  // The intersection.
  CountRange operator&(CountRange other) const {
    return {std::max(min, other.min), std::min(max, other.max)};
  }
  auto operator<=>(const CountRange&) const = default;
};

}  // namespace reprise::constraint
