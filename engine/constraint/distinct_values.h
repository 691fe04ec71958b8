// Compares JSON values as a validator does, for uniqueItems and for property names, which may not
// repeat in an object. Two values are equal if and only if they have the same canonical text.
// Lexeme::Decode defines "decoded text".
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "engine/constraint/budget.h"
#include "engine/constraint/lexeme.h"
#include "engine/constraint/text_set.h"

namespace reprise::constraint {

// The canonical text of a scalar, given the decoded text of a complete lexeme.
std::string CanonicalScalar(std::string_view decoded);
// The canonical text of an array or an object, given its JSON.
std::string CanonicalContainer(std::string_view json, Budget& budget);

// A quick, conservative test: false only if no scalar whose decoded text starts with `decoded` is
// among the canonical texts in `seen`.
bool MayRepeat(std::string_view decoded, const TextSet& seen, Budget& budget);

// Whether a lexeme that has read `decoded` can end, now or later, as a value that is not in `seen`.
bool CanEndAsUnique(const Lexeme& lexeme, const Cursor& cursor, std::string_view decoded,
                    const TextSet& seen, Budget& budget);

// How many distinct values the lexemes match in all, counted up to `limit`.
int32_t CountValues(std::span<const Lexeme* const> lexemes, int32_t limit, Budget& budget);

// Whether `lexeme` matches every string of PlainCharacters(), and so has infinitely many values.
bool MatchesAllPlainStrings(const Lexeme& lexeme);

}  // namespace reprise::constraint
