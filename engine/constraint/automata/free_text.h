// An automaton for text that is free except for a few forbidden substrings.
#pragma once

#include <span>
#include <string>

#include "engine/constraint/automata/automaton.h"

namespace reprise::constraint {

// Accepts any bytes, even none, in which no string of `without` occurs.
Automaton FreeText(std::span<const std::string> without, Budget& budget);

}  // namespace reprise::constraint
