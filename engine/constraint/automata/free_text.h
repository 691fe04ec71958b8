// Automata for text that is free except for a few substrings.
#pragma once

#include <span>
#include <string>

#include "engine/constraint/automata/automaton.h"

namespace reprise::constraint {

// Accepts any bytes, even none, in which no string of `without` occurs.
Automaton FreeText(std::span<const std::string> without, Budget& budget);

// Accepts the code points of any text that starts with one of `starts`. With `after_white_space`,
// ASCII white space may come first, and no start may begin with any.
Automaton TextsStartingWith(std::span<const std::string> starts, bool after_white_space,
                            Budget& budget);

}  // namespace reprise::constraint
