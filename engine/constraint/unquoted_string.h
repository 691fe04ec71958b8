// The lexeme of a string that is written as plain UTF-8, without JSON's quotes and escapes. It
// escapes each byte for a JsonString, which applies the patterns and lengths.
#pragma once

#include <memory>
#include <utility>

#include "engine/constraint/json_string.h"

namespace reprise::constraint {

class UnquotedString final : public Lexeme {
 public:
  // As JsonString::Create.
  static std::unique_ptr<UnquotedString> Create(const Automaton& texts, CountRange length,
                                                Budget& budget);

  int64_t bytes() const override { return sizeof(*this) + quoted_->bytes(); }
  bool Advance(Cursor& cursor, uint8_t byte) const override;
  bool MayEnd(const Cursor& cursor) const override;
  bool MayContinue(const Cursor& cursor) const override;
  bool Decode(Cursor& cursor, uint8_t byte, std::string& text) const override;
  bool AnyNext(const Cursor& cursor, NextTest test) const override;
  Cursor Representative(const Cursor& cursor, int32_t bytes) const override;

 private:
  explicit UnquotedString(std::unique_ptr<JsonString> quoted)
      : Lexeme(Kind::kJson), quoted_(std::move(quoted)) {}

  // `cursor`, moved past the opening quote if it is at the start.
  Cursor Opened(Cursor cursor) const;

  std::unique_ptr<const JsonString> quoted_;
};

}  // namespace reprise::constraint
