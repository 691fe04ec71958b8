// The syntax tree of a parsed template.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "engine/chat/jinja/value.h"

namespace reprise::jinja {

struct Expression {
  // The comment beside each kind lists its operands.
  enum class Kind {
    kLiteral,
    kBlockText,  // What the body of the `filter` or `set` tag printed.
    kVariable,
    kList,         // The elements.
    kTuple,        // The elements.
    kDict,         // Keys and values, in turn.
    kItem,         // Object, key.
    kSlice,        // Sequence, start, stop, step.
    kCall,         // The arguments.
    kMethod,       // Object, then the arguments.
    kFilter,       // Value, then the arguments.
    kTest,         // Value, then the arguments.
    kOperator,     // Left, right.
    kComparisons,  // For `a < b < c`: a, and a kOperator with one operand for each of the rest.
    kNot,          // Value.
    kAnd,          // Left, right.
    kOr,           // Left, right.
    kConditional,  // Condition, result if true, result if false.
  };

  Kind kind = Kind::kLiteral;
  std::string name;  // The variable, attribute, function, method, filter, test or operator.
  std::vector<Expression> operands;
  Value literal;
  std::string keyword;  // Set if the expression is an argument passed by name.
  int height = 1;       // The height of the subtree with this root.
};

struct Statement;
using Body = std::vector<Statement>;

// Stands for {{ value }}, literal text, or a `filter` block.
struct Print {
  Expression value;
  Body body;  // For a kBlockText in `value`.
};

struct If {
  struct Branch {
    Expression condition;
    Body body;
  };
  std::vector<Branch> branches;  // An `else` is one whose condition is true.
};

struct For {
  std::vector<std::string> targets;
  Expression items;
  std::optional<Expression> filter;
  Body body;
  Body otherwise;  // The `else` block, which runs if there are no items.
};

enum class Jump { kNone, kBreak, kContinue };

struct Set {
  std::vector<std::string> targets;
  std::string attribute;  // Not empty in `set target.attribute`.
  Expression value;
  Body body;  // For a kBlockText in `value`.
};

// Runs `body` in a scope of its own, which has these variables.
struct With {
  std::vector<std::pair<std::string, Expression>> variables;
  Body body;
};

struct Macro {
  std::string name;
  std::vector<std::string> parameters;
  std::vector<Expression> defaults;  // One for each parameter.
  Body body;
};

struct Statement {
  using Node = std::variant<Print, If, For, Jump, Set, With, Macro>;

  int line;
  Node node;
};

}  // namespace reprise::jinja
