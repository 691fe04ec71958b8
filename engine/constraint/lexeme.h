// Lexemes, the terminals of a grammar: runs of bytes, such as a string, a number or white space,
// that can be read without a stack.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "engine/constraint/automata/automaton.h"

namespace reprise::constraint {

// How far a lexeme has been read. The default is its start. Only strings use the fields after
// `state`.
struct Cursor {
  Automaton::State state = Automaton::kStart;
  int32_t length = 0;  // Characters read so far.
  // While a character is partly read: the range of code points, or of UTF-16 units in a \u escape,
  // that it may still become.
  int32_t first = 0;
  int32_t last = 0;
  uint16_t high_surrogate = 0;
  uint8_t digits_left = 0;  // UTF-8 bytes or hexadecimal digits that the character still needs.
  uint8_t phase = 0;        // A JsonString::Phase.

  bool operator==(const Cursor&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const Cursor& cursor) {
    return H::combine_contiguous(std::move(hash), reinterpret_cast<const char*>(&cursor),
                                 sizeof(cursor));
  }
};
static_assert(std::has_unique_object_representations_v<Cursor>);

// A lexeme is immutable, and matches at least one text.
class Lexeme {
 public:
  enum class Kind {
    kText,  // Free text or markup, which added tokens may spell.
    kJson,  // A part of JSON, or constrained text, which only ordinary tokens may spell.
  };

  explicit Lexeme(Kind kind);
  virtual ~Lexeme() = default;

  Kind kind() const { return kind_; }
  // Unique in the process and, unlike an address, never reused, so it can be a cache's key.
  uint64_t id() const { return id_; }
  virtual int64_t bytes() const = 0;

  // Moves `cursor` past `byte`. Returns false, leaving `cursor` invalid, if the lexeme cannot be
  // completed after that byte.
  virtual bool Advance(Cursor& cursor, uint8_t byte) const = 0;
  virtual bool MayEnd(const Cursor& cursor) const = 0;
  virtual bool MayContinue(const Cursor& cursor) const = 0;

  // Like Advance, and also appends to the decoded `text`, by which distinct_values.h compares
  // values. A string's decoded text is its opening quote and then its unescaped characters in
  // UTF-8. Any other lexeme's is its bytes.
  virtual bool Decode(Cursor& cursor, uint8_t byte, std::string& text) const = 0;
  // AnyNext calls `test` for each character, or closing quote, that may come next, until one
  // passes. `decoded` is what that character adds to the decoded text.
  using NextTest = absl::FunctionRef<bool(std::string_view decoded, const Cursor& after)>;
  virtual bool AnyNext(const Cursor& cursor, NextTest test) const = 0;

  // An optimisation for masks. A result of n means that any n PlainCharacters() may follow, and no
  // more than n.
  virtual std::optional<int32_t> PlainCharactersLeft(const Cursor&) const { return std::nullopt; }
  // An optimisation for masks: a cursor that behaves like `cursor` for the next `bytes` bytes. Many
  // cursors have the same representative, and so share one cached result.
  virtual Cursor Representative(const Cursor& cursor, int32_t /*bytes*/) const { return cursor; }

 private:
  Kind kind_;
  uint64_t id_;
};

// A lexeme that matches the texts of an automaton over bytes.
class ByteLexeme final : public Lexeme {
 public:
  // Copies `texts` instead of moving it, which drops its spare capacity.
  ByteLexeme(Kind kind, const Automaton& texts) : Lexeme(kind), texts_(texts) {}

  int64_t bytes() const override { return sizeof(*this) + texts_.bytes(); }
  bool Advance(Cursor& cursor, uint8_t byte) const override;
  bool MayEnd(const Cursor& cursor) const override { return texts_.accepts(cursor.state); }
  bool MayContinue(const Cursor& cursor) const override {
    return !texts_.edges(cursor.state).empty();
  }
  bool Decode(Cursor& cursor, uint8_t byte, std::string& text) const override;
  bool AnyNext(const Cursor& cursor, NextTest test) const override;

 private:
  Automaton texts_;
};

}  // namespace reprise::constraint
