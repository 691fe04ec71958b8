#include "engine/chat/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/numbers.h"

namespace reprise::jinja {
namespace {

using Kind = Expression::Kind;
using Parsed = ExpressionParser::Parsed;

constexpr int kNotPrecedence = 2;
constexpr int kComparisonPrecedence = 3;

struct BinaryOperator {
  std::string_view name;
  int precedence;
  Kind kind = Kind::kOperator;
};

constexpr auto kOperators = std::to_array<BinaryOperator>({
    {"or", 0, Kind::kOr},
    {"and", 1, Kind::kAnd},
    {"==", 3},
    {"!=", 3},
    {"<", 3},
    {"<=", 3},
    {">", 3},
    {">=", 3},
    {"in", 3},
    {"not in", 3},
    {"+", 4},
    {"-", 4},
    {"~", 5},
    {"*", 6},
    {"/", 6},
    {"//", 6},
    {"%", 6},
    {"**", 7},
});

// The operator that `in` is at, or null.
const BinaryOperator* PeekOperator(const Cursor& in) {
  const bool not_in = in.At("not") && in.At("in", 1);
  const auto* op = std::ranges::find_if(kOperators, [&](const BinaryOperator& row) {
    return not_in ? row.name == "not in" : in.At(row.name);
  });
  return op == kOperators.end() ? nullptr : op;
}

// Moves its arguments, which an initializer list would copy.
template <typename... Expressions>
std::vector<Expression> Operands(Expressions... expressions) {
  std::vector<Expression> operands;
  (operands.push_back(std::move(expressions)), ...);
  return operands;
}

// Makes a node, and limits the tree's height. The parser builds a chain such as a + b + c in a
// loop, but the evaluator recurses into it.
Parsed Node(Kind kind, std::string_view name, std::vector<Expression> operands) {
  Expression node = {.kind = kind, .name = std::string(name), .operands = std::move(operands)};
  for (const Expression& operand : node.operands) {
    node.height = std::max(node.height, operand.height + 1);
  }
  if (node.height > kMaxDepth) return TooDeep();
  return node;
}

Parsed NegatedIf(bool negated, Parsed expression) {
  if (!negated || !expression.ok()) return expression;
  return Node(Kind::kNot, "", Operands(*std::move(expression)));
}

Expression Literal(Value value) { return {.literal = std::move(value)}; }

// Calls `parse_item` for each item up to `closer`. A comma may follow the last.
template <typename ParseItem>
absl::Status ParseItems(Cursor& in, std::string_view closer, const ParseItem& parse_item) {
  while (!in.Take(closer)) {
    RETURN_IF_ERROR(parse_item());
    if (!in.Take(",")) return in.Expect(closer);
  }
  return absl::OkStatus();
}

absl::Status Push(Parsed item, std::vector<Expression>& items) {
  if (!item.ok()) return item.status();
  items.push_back(*std::move(item));
  return absl::OkStatus();
}

}  // namespace

Parsed ExpressionParser::Parse() {
  const Nesting nesting(depth_);
  RETURN_IF_ERROR(nesting.status());
  ASSIGN_OR_RETURN(Expression result, ParseBinary(0));
  while (in_.Take("if")) {
    ASSIGN_OR_RETURN(Expression condition, ParseBinary(0));
    ASSIGN_OR_RETURN(Expression otherwise, in_.Take("else") ? Parse() : Expression());
    ASSIGN_OR_RETURN(result,
                     Node(Kind::kConditional, "",
                          Operands(std::move(condition), std::move(result), std::move(otherwise))));
  }
  return result;
}

Parsed ExpressionParser::ParseTuple() {
  Parsed first = Parse();
  if (!first.ok() || !in_.At(",")) return first;
  std::vector<Expression> items = Operands(*std::move(first));
  while (in_.Take(",") && !in_.At(")")) RETURN_IF_ERROR(Push(Parse(), items));
  return Node(Kind::kTuple, "", std::move(items));
}

Parsed ExpressionParser::ParseBinary(int lowest_precedence) {
  const Nesting nesting(depth_);
  RETURN_IF_ERROR(nesting.status());
  const bool negated = lowest_precedence <= kNotPrecedence && in_.Take("not");
  ASSIGN_OR_RETURN(Expression left,
                   NegatedIf(negated, negated ? ParseBinary(kNotPrecedence) : ParseUnary()));
  while (true) {
    const BinaryOperator* op = PeekOperator(in_);
    if (op == nullptr || op->precedence < lowest_precedence) return left;
    if (op->precedence == kComparisonPrecedence) {
      ASSIGN_OR_RETURN(left, ParseComparisons(std::move(left)));
      continue;
    }
    in_.Next();
    ASSIGN_OR_RETURN(Expression right, ParseBinary(op->precedence + 1));
    ASSIGN_OR_RETURN(left, Node(op->kind, op->name, Operands(std::move(left), std::move(right))));
  }
}

Parsed ExpressionParser::ParseComparisons(Expression first) {
  std::vector<Expression> chain = Operands(std::move(first));
  for (const BinaryOperator* op = PeekOperator(in_);
       op != nullptr && op->precedence == kComparisonPrecedence; op = PeekOperator(in_)) {
    in_.Take("not");
    in_.Next();
    ASSIGN_OR_RETURN(Expression right, ParseBinary(kComparisonPrecedence + 1));
    RETURN_IF_ERROR(Push(Node(Kind::kOperator, op->name, Operands(std::move(right))), chain));
  }
  return Node(Kind::kComparisons, "", std::move(chain));
}

Parsed ExpressionParser::ParseUnary() {
  Parsed value = ParseSigned();
  while (value.ok()) {
    if (in_.Take("|")) {
      value = ParseFilter(*std::move(value));
    } else if (in_.Take("is")) {
      const bool negated = in_.Take("not");
      value = NegatedIf(negated, ParseTest(*std::move(value)));
    } else {
      break;
    }
  }
  return value;
}

Parsed ExpressionParser::ParseSigned() {
  if (!in_.At("-") && !in_.At("+")) return ParsePostfix();
  const std::string sign = in_.Next().text;
  ASSIGN_OR_RETURN(Expression value, ParsePostfix());
  return Node(Kind::kOperator, sign, Operands(Literal(Value(int64_t{0})), std::move(value)));
}

Parsed ExpressionParser::ParsePostfix() {
  Parsed value = ParsePrimary();
  while (value.ok()) {
    if (in_.Take(".")) {
      value = ParseAttribute(*std::move(value));
    } else if (in_.Take("[")) {
      value = ParseSubscript(*std::move(value));
    } else {
      break;
    }
  }
  return value;
}

Parsed ExpressionParser::ParsePrimary() {
  if (in_.Take("true") || in_.Take("True")) return Literal(Value(true));
  if (in_.Take("false") || in_.Take("False")) return Literal(Value(false));
  if (in_.Take("none") || in_.Take("None")) return Literal(Value(None()));
  if (in_.Peek().kind == Lexeme::Kind::kNumber) return ParseNumber();
  if (in_.Peek().kind == Lexeme::Kind::kName) {
    const std::string& name = in_.Next().text;
    return ParseCall(in_.At("(") ? Kind::kCall : Kind::kVariable, name, {});
  }
  if (in_.Peek().kind == Lexeme::Kind::kString) {
    std::string text;
    while (in_.Peek().kind == Lexeme::Kind::kString) text += in_.Next().text;
    return Literal(Value(text));
  }
  if (in_.Take("(")) {
    Parsed inner = in_.At(")") ? Node(Kind::kTuple, "", {}) : ParseTuple();
    if (inner.ok()) RETURN_IF_ERROR(in_.Expect(")"));
    return inner;
  }
  if (in_.Take("[")) {
    std::vector<Expression> items;
    RETURN_IF_ERROR(ParseItems(in_, "]", [&] { return Push(Parse(), items); }));
    return Node(Kind::kList, "", std::move(items));
  }
  return in_.Take("{") ? ParseDict() : in_.Unexpected("an expression");
}

Parsed ExpressionParser::ParseNumber() {
  const std::string& text = in_.Peek().text;
  const bool is_float = text.find_first_of(".e") != std::string::npos;
  int64_t integer = 0;
  double number = 0;
  if (!(is_float ? absl::SimpleAtod(text, &number) : absl::SimpleAtoi(text, &integer))) {
    return in_.Unexpected("a number that fits 64 bits");
  }
  in_.Next();
  return Literal(is_float ? Value(number) : Value(integer));
}

Parsed ExpressionParser::ParseDict() {
  std::vector<Expression> items;
  RETURN_IF_ERROR(ParseItems(in_, "}", [&] {
    RETURN_IF_ERROR(Push(Parse(), items));
    RETURN_IF_ERROR(in_.Expect(":"));
    return Push(Parse(), items);
  }));
  return Node(Kind::kDict, "", std::move(items));
}

Parsed ExpressionParser::ParseAttribute(Expression object) {
  if (in_.Peek().kind == Lexeme::Kind::kNumber) {
    ASSIGN_OR_RETURN(Expression index, ParseNumber());
    return Node(Kind::kItem, "", Operands(std::move(object), std::move(index)));
  }
  ASSIGN_OR_RETURN(const std::string name, in_.ExpectName());
  if (in_.At("(")) return ParseCall(Kind::kMethod, name, Operands(std::move(object)));
  return Node(Kind::kItem, name, Operands(std::move(object), Literal(Value(name))));
}

Parsed ExpressionParser::ParseSubscript(Expression object) {
  constexpr size_t kSliceOperands = 4;
  std::vector<Expression> operands = Operands(std::move(object));
  if (in_.At("]")) return in_.Unexpected("an index");
  do {
    RETURN_IF_ERROR(Push(in_.At(":") || in_.At("]") ? Expression() : Parse(), operands));
  } while (operands.size() < kSliceOperands && in_.Take(":"));
  RETURN_IF_ERROR(in_.Expect("]"));
  if (operands.size() == 2) return Node(Kind::kItem, "", std::move(operands));
  operands.resize(kSliceOperands);
  return Node(Kind::kSlice, "", std::move(operands));
}

Parsed ExpressionParser::ParseBlockFilters(bool starts_with_name) {
  Parsed value = Expression{.kind = Kind::kBlockText};
  if (starts_with_name) value = ParseFilter(*std::move(value));
  while (value.ok() && in_.Take("|")) value = ParseFilter(*std::move(value));
  return value;
}

Parsed ExpressionParser::ParseFilter(Expression value) {
  ASSIGN_OR_RETURN(const std::string name, in_.ExpectName());
  return ParseCall(Kind::kFilter, name, Operands(std::move(value)));
}

Parsed ExpressionParser::ParseTest(Expression value) {
  ASSIGN_OR_RETURN(const std::string name, in_.ExpectName());
  std::vector<Expression> operands = Operands(std::move(value));
  // One argument needs no parentheses, as in `x is in items`.
  const bool at_keyword = in_.At("and") || in_.At("or") || in_.At("if") || in_.At("else");
  if (!at_keyword && (in_.Peek().kind != Lexeme::Kind::kSymbol || in_.At("[") || in_.At("{"))) {
    RETURN_IF_ERROR(Push(ParsePostfix(), operands));
  }
  return ParseCall(Kind::kTest, name, std::move(operands));
}

Parsed ExpressionParser::ParseCall(Kind kind, std::string_view name,
                                   std::vector<Expression> operands) {
  if (!in_.Take("(")) return Node(kind, name, std::move(operands));
  RETURN_IF_ERROR(ParseItems(in_, ")", [&]() -> absl::Status {
    std::string keyword;
    if (in_.At("=", 1)) {
      ASSIGN_OR_RETURN(keyword, in_.ExpectName());
      in_.Next();
    }
    RETURN_IF_ERROR(Push(Parse(), operands));
    operands.back().keyword = std::move(keyword);
    return absl::OkStatus();
  }));
  return Node(kind, name, std::move(operands));
}

}  // namespace reprise::jinja
