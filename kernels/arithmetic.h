// Rounding integer division, for host and device code. `value` is at least 0, and `unit` positive.
#pragma once

#include <cstdint>

namespace reprise {

constexpr int64_t CeilDiv(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t RoundUp(int64_t value, int64_t unit) { return CeilDiv(value, unit) * unit; }

}  // namespace reprise
