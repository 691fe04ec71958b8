// The syntax of regular expressions: the part that ECMA-262 and Python's `re` share, and the flags
// and anchors that only Python's has.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/constraint/automata/char_set.h"
#include "engine/constraint/budget.h"
#include "engine/constraint/count_range.h"

namespace reprise::constraint {

// A syntax tree. `$` and \b are written as lookarounds.
struct Regex {
  // The order matters: code finds lookarounds by `>= kAhead`, and lookbehinds by `>= kBehind`.
  enum class Kind {
    kCharacter,
    kSequence,
    kChoice,
    kRepeat,
    kStart,  // ^
    kAhead,
    kNotAhead,
    kBehind,  // A lookbehind holds no lookahead, and no other lookbehind.
    kNotBehind,
  };

  Kind kind = Kind::kSequence;
  CharSet characters;        // Of kCharacter.
  std::vector<Regex> parts;  // kRepeat, lookaheads and lookbehinds have one.
  CountRange times;          // Of kRepeat.
};

// `pattern` is valid UTF-8. An error names the construct that is malformed or not supported.
absl::StatusOr<Regex> ParseRegex(std::string_view pattern, Match match, Budget& budget);

}  // namespace reprise::constraint
