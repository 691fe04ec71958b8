// Regular expressions as automata.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/constraint/automata/automaton.h"
#include "engine/constraint/automata/char_set.h"
#include "engine/constraint/budget.h"

namespace reprise::constraint {

// The texts that contain a match of `pattern` anywhere, which is what JSON Schema's `pattern`
// means.
absl::StatusOr<Automaton> TextsContaining(std::string_view pattern, Match match, Budget& budget);

// The texts that surely match from end to end.
absl::StatusOr<Automaton> WholeMatches(std::string_view pattern, Budget& budget);

// WholeMatches for the project's own patterns. A malformed one aborts.
Automaton TextsMatching(std::string_view pattern, Budget& budget);

}  // namespace reprise::constraint
