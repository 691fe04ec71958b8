// The smallest parts of a grammar: runs of bytes that need no stack to be read.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "engine/constraint/automata/automaton.h"

namespace reprise::constraint {

// A place in a lexeme. The default is its start. All but `state` are for JsonString.
struct Cursor {
  Automaton::State state = Automaton::kStart;
  int32_t length = 0;  // In characters.
  // A character that is partly read is one of these code points, or of these UTF-16 units.
  int32_t first = 0;
  int32_t last = 0;
  uint16_t high_surrogate = 0;
  uint8_t digits_left = 0;  // Bytes of UTF-8, or hexadecimal digits.
  uint8_t phase = 0;

  bool operator==(const Cursor&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const Cursor& cursor) {
    return H::combine_contiguous(std::move(hash), reinterpret_cast<const char*>(&cursor),
                                 sizeof(cursor));
  }
};
static_assert(std::has_unique_object_representations_v<Cursor>);

// Immutable, and matches at least one text.
class Lexeme {
 public:
  enum class Kind {
    kText,        // Not JSON, so added tokens may spell it.
    kJson,        // Few tokens fit at any place.
    kOpenString,  // JSON, and working out which tokens fit may take a walk over them all.
  };

  explicit Lexeme(Kind kind);
  virtual ~Lexeme() = default;

  Kind kind() const { return kind_; }
  // No other lexeme of this process has had it.
  uint64_t id() const { return id_; }
  virtual int64_t bytes() const = 0;

  // Returns false, and spoils `cursor`, unless the lexeme can be completed after `byte`.
  virtual bool Step(Cursor& cursor, uint8_t byte) const = 0;
  virtual bool MayEnd(const Cursor& cursor) const = 0;
  virtual bool MayGoOn(const Cursor& cursor) const = 0;

  // These two are for telling values apart. A string's decoded text is its opening quote and its
  // characters in UTF-8, however they were spelled. Any other lexeme's is its bytes.
  // Like Step, and adds to the decoded `text`.
  virtual bool Decode(Cursor& cursor, uint8_t byte, std::string& text) const = 0;
  // Whether `test` passes for any of the ways to go on by one character, or by a closing quote.
  using NextTest = absl::FunctionRef<bool(std::string_view decoded, const Cursor& after)>;
  virtual bool AnyNext(const Cursor& cursor, NextTest test) const = 0;

  // These two only save work. If this is n, then any n plain characters may follow, and no more.
  virtual std::optional<int32_t> PlainRoom(const Cursor&) const { return std::nullopt; }
  // A cursor that behaves like `cursor` for the next `bytes`, and is the same for many.
  virtual Cursor Typical(const Cursor& cursor, int32_t /*bytes*/) const { return cursor; }

 private:
  Kind kind_;
  uint64_t id_;
};

// The texts of an automaton over bytes.
class ByteLexeme final : public Lexeme {
 public:
  // Its copy of `texts` has no spare capacity.
  ByteLexeme(Kind kind, const Automaton& texts) : Lexeme(kind), texts_(texts) {}

  int64_t bytes() const override { return sizeof(*this) + texts_.bytes(); }
  bool Step(Cursor& cursor, uint8_t byte) const override;
  bool MayEnd(const Cursor& cursor) const override { return texts_.accepts(cursor.state); }
  bool MayGoOn(const Cursor& cursor) const override { return !texts_.edges(cursor.state).empty(); }
  bool Decode(Cursor& cursor, uint8_t byte, std::string& text) const override;
  bool AnyNext(const Cursor& cursor, NextTest test) const override;

 private:
  Automaton texts_;
};

}  // namespace reprise::constraint
