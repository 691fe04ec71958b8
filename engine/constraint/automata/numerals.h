// Automata for the numerals (the texts of JSON numbers) that meet a schema's rules for numbers.
#pragma once

#include <limits>
#include <optional>
#include <set>

#include "engine/constraint/automata/automaton.h"

namespace reprise::constraint {

// Holds every double and every 64-bit integer exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

struct NumberRules {
  // Inclusive. An exclusive bound is stored as the adjacent Number, which skips no double and no
  // 64-bit integer.
  Number min = -std::numeric_limits<Number>::infinity();
  Number max = std::numeric_limits<Number>::infinity();
  std::set<Number> divisors;                    // From multipleOf. Each passes IsSupportedDivisor.
  std::optional<std::set<Number>> enum_values;  // From `enum` or `const`.
  std::set<Number> non_divisors;                // The number is a multiple of none of these.

  bool Allows(Number value) const;
  auto operator<=>(const NumberRules&) const = default;
};

// A divisor stands for its shortest decimal, so 0.07 is a multiple of 0.01, though dividing their
// doubles leaves a remainder.
inline constexpr int kMaxDivisorDecimals = 18;
inline constexpr int64_t kMaxDivisorUnits = 1'000'000'000;  // In units of the last decimal place.
bool IsSupportedDivisor(Number divisor);

// An automaton over bytes. Each numeral that it accepts is within the bounds both as an exact
// decimal and once it is rounded to a double, and that double is finite.
Automaton Numerals(const NumberRules& rules, bool integers_only, Budget& budget);

}  // namespace reprise::constraint
