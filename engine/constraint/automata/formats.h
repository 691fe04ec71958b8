// The values of JSON Schema's `format` that are enforced. Any other is an annotation, and is
// ignored.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/constraint/automata/numerals.h"
#include "engine/constraint/count_range.h"

namespace reprise::constraint {

// Validators disagree on a format's edge cases, so a format has a strict pattern and a loose one.
struct Format {
  // Matched against the whole string. Every validator accepts a string that matches.
  std::string pattern;
  // Searched for in the string. No validator accepts a string without a match.
  std::string loose_pattern;
  CountRange length;
};

std::optional<Format> FindStringFormat(std::string_view name);

// The bounds that a name such as "uint32" stands for.
std::optional<NumberRules> FindIntegerFormat(std::string_view name);

}  // namespace reprise::constraint
