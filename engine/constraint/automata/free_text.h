// Text that may be anything, but for a few marks.
#pragma once

#include <span>
#include <string>

#include "engine/constraint/automata/automaton.h"

namespace reprise::constraint {

// Any bytes, or none, that hold none of `without`.
Automaton FreeText(std::span<const std::string> without, Budget& budget);

}  // namespace reprise::constraint
