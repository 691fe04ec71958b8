// A parsed template.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/text/jinja/value.h"

namespace reprise::jinja {

struct Expression {
  // Beside each kind are its operands.
  enum class Kind {
    kLiteral,
    kVariable,
    kList,         // The elements.
    kDict,         // Keys and values, in turn.
    kItem,         // Object, key.
    kSlice,        // Sequence, start, stop, step.
    kCall,         // The arguments.
    kMethod,       // Object, then the arguments.
    kFilter,       // Value, then the arguments.
    kTest,         // Value, then the arguments.
    kOperator,     // Left, right.
    kNot,          // Value.
    kAnd,          // Left, right.
    kOr,           // Left, right.
    kConditional,  // Condition, result if true, result if false.
  };

  Kind kind = Kind::kLiteral;
  std::string name;  // Of the variable, attribute, function, method, filter, test or operator.
  std::vector<Expression> operands;
  Value literal;
  std::string keyword;  // If this is an argument that is passed by name.
  int height = 1;       // Of the tree below.
};

struct Statement;
using Body = std::vector<Statement>;

// Literal text is printed too.
struct Print {
  Expression value;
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
  Body otherwise;
};

enum class Jump { kNone, kBreak, kContinue };

struct Set {
  std::vector<std::string> targets;
  std::string attribute;            // Not empty in `set target.attribute`.
  std::optional<Expression> value;  // If there is none, what `body` prints.
  Body body;
};

struct Macro {
  std::string name;
  std::vector<std::string> parameters;
  std::vector<Expression> defaults;  // One for each parameter.
  Body body;
};

struct Statement {
  using Node = std::variant<Print, If, For, Jump, Set, Macro>;

  int line;
  Node node;
};

}  // namespace reprise::jinja
