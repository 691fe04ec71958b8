// Tells JSON values apart as a validator does, for names that may not come twice and for
// uniqueItems. Two values are equal if and only if they have the same canonical text.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "engine/constraint/budget.h"
#include "engine/constraint/lexeme.h"
#include "engine/constraint/text_set.h"

namespace reprise::constraint {

// From the decoded text of a whole lexeme.
std::string CanonicalScalar(std::string_view decoded);
// From the JSON of an array or an object.
std::string CanonicalContainer(std::string_view json, Budget& budget);

// False only if no scalar whose decoded text starts with `decoded` is in `seen`.
bool MayRepeat(std::string_view decoded, const TextSet& seen, Budget& budget);

// Whether a lexeme that has read `decoded` can end, now or later, as a value that is not in `seen`.
bool CanEndAsNew(const Lexeme& lexeme, const Cursor& cursor, std::string_view decoded,
                 const TextSet& seen, Budget& budget);

// How many different values these lexemes match between them, up to `limit`.
int32_t CountValues(std::span<const Lexeme* const> lexemes, int32_t limit, Budget& budget);

// Whether a lexeme matches every string of plain characters, and so never runs out of values.
bool IsEndless(const Lexeme& lexeme);

}  // namespace reprise::constraint
