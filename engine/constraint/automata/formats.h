// The values of JSON Schema's `format`. Any that is not here is an annotation.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/constraint/automata/numerals.h"
#include "engine/constraint/count_range.h"

namespace reprise::constraint {

// Validators differ on a format's edges, so it has two patterns.
struct Format {
  std::string pattern;  // Of the whole string. Every validator takes what matches it.
  std::string outline;  // Searched for. No validator takes what lacks it.
  Counts length;
};

std::optional<Format> FindStringFormat(std::string_view name);

// The bounds that a name such as "uint32" stands for.
std::optional<NumberRules> FindIntegerFormat(std::string_view name);

}  // namespace reprise::constraint
