// Parses the expressions inside a tag, with Jinja's precedence.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/chat/jinja/lexer.h"
#include "engine/chat/jinja/syntax.h"

namespace reprise::jinja {

class ExpressionParser {
 public:
  using Parsed = absl::StatusOr<Expression>;

  explicit ExpressionParser(Cursor& in) : in_(in) {}

  Parsed Parse();
  // Expressions with commas between them make a tuple.
  Parsed ParseTuple();
  // Leaves a following `if` alone, for `for x in items if condition`.
  Parsed ParseWithoutConditional() { return ParseBinary(0); }
  // Parses the filters to apply to a block's text. Each follows a `|`, except the first if
  // `starts_with_name`, as in a `filter` tag.
  Parsed ParseBlockFilters(bool starts_with_name);

 private:
  Parsed ParseBinary(int lowest_precedence);
  // The rest of a chain such as `a < b < c`, from the first operator.
  Parsed ParseComparisons(Expression first);
  Parsed ParseUnary();
  Parsed ParseSigned();
  Parsed ParsePostfix();
  Parsed ParsePrimary();
  Parsed ParseNumber();
  Parsed ParseDict();
  // Called just after the `.`, `[`, `|` or `is` that introduces the construct.
  Parsed ParseAttribute(Expression object);
  Parsed ParseSubscript(Expression object);
  Parsed ParseFilter(Expression value);
  Parsed ParseTest(Expression value);
  // Adds the arguments in parentheses, if any follow, to `operands`.
  Parsed ParseCall(Expression::Kind kind, std::string_view name, std::vector<Expression> operands);

  Cursor& in_;
  int depth_ = 0;
};

}  // namespace reprise::jinja
