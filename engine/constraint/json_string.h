// A JSON string, with its quotes. It is decoded as it is read, so that patterns, lengths and names
// apply to its characters, however they are spelled.
#pragma once

#include <memory>
#include <vector>

#include "engine/constraint/automata/automaton.h"
#include "engine/constraint/automata/char_set.h"
#include "engine/constraint/automata/length_table.h"
#include "engine/constraint/count_range.h"
#include "engine/constraint/lexeme.h"

namespace reprise::constraint {

// The characters that stand for themselves in any string, and that `.` matches. Most tokens have
// no others.
const CharSet& PlainCharacters();

class JsonString final : public Lexeme {
 public:
  // Null if `texts`, an automaton over code points, has none of an allowed length.
  static std::unique_ptr<JsonString> Create(Kind kind, const Automaton& texts, Counts length,
                                            Budget& budget);

  int64_t bytes() const override { return sizeof(*this) + texts_.bytes() + lengths_.bytes(); }
  bool Step(Cursor& cursor, uint8_t byte) const override;
  bool MayEnd(const Cursor& cursor) const override { return cursor.phase == kClosed; }
  bool MayGoOn(const Cursor& cursor) const override { return cursor.phase != kClosed; }
  bool Decode(Cursor& cursor, uint8_t byte, std::string& text) const override;
  bool AnyNext(const Cursor& cursor, NextTest test) const override;
  std::optional<int32_t> PlainRoom(const Cursor& cursor) const override;
  Cursor Typical(const Cursor& cursor, int32_t bytes) const override;

 private:
  // What the next byte is.
  enum Phase : uint8_t {
    kOpeningQuote,
    kCharacter,
    kContinuation,
    kEscapeLetter,
    kHexDigit,
    kSecondBackslash,  // These two lead to the low half of a surrogate pair.
    kSecondU,
    kClosed,
  };

  // Its copy of `texts` has no spare capacity.
  JsonString(Kind kind, const Automaton& texts, Counts length, Budget& budget);

  bool BeginCharacter(Cursor& cursor, uint8_t byte) const;
  bool BeginUtf8(Cursor& cursor, uint8_t byte) const;
  bool ContinueUtf8(Cursor& cursor, uint8_t byte) const;
  bool ReadEscapeLetter(Cursor& cursor, uint8_t byte) const;
  bool ReadHexDigit(Cursor& cursor, uint8_t byte) const;
  bool TakeCharacter(Cursor& cursor, int32_t code_point) const;

  // Whether one of these may be the next character, or the next unit of an escape.
  bool AllowsAny(const Cursor& cursor, CharRange code_points) const;
  bool AllowsAnyUnit(const Cursor& cursor, CharRange units) const;
  // Whether `test` passes for any range of the code points that an escape of `units` may spell.
  template <typename Test>
  bool AnySpelledBy(const Cursor& cursor, CharRange units, const Test& test) const;
  bool AnyNextIn(const Cursor& cursor, CharRange code_points, NextTest test) const;

  Automaton texts_;
  Counts length_;
  LengthTable lengths_;
  std::vector<bool> takes_all_plain_text_;  // [state]
  const CharSet* escapable_;                // What \u may spell by itself.
};

}  // namespace reprise::constraint
