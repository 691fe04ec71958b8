// Cuts a template into lexemes, and trims white space as Jinja's options trim_blocks and
// lstrip_blocks do.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace reprise::jinja {

struct Lexeme {
  enum class Kind {
    kText,    // Outside any tag.
    kSymbol,  // An operator, a bracket, or one of {{ }} {% %}.
    kName,
    kString,  // With its escapes resolved.
    kNumber,
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// A position in a list of lexemes, the last of which is kEnd.
class Cursor {
 public:
  explicit Cursor(std::vector<Lexeme> lexemes) : lexemes_(std::move(lexemes)) {}

  const Lexeme& Peek(size_t ahead = 0) const;
  const Lexeme& Next();
  // `word` is a symbol or a name. At only tests for it, Take consumes it if it is next, and Expect
  // consumes it or fails.
  bool At(std::string_view word, size_t ahead = 0) const;
  bool Take(std::string_view word);
  absl::Status Expect(std::string_view word);
  absl::StatusOr<std::string> ExpectName();
  absl::Status Unexpected(std::string_view expected) const;

 private:
  std::vector<Lexeme> lexemes_;
  size_t next_ = 0;
};

// A byte order mark and the kind of line ending make no difference.
absl::StatusOr<Cursor> Lex(std::string_view source);

}  // namespace reprise::jinja
