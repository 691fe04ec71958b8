#include "engine/chat/jinja/evaluator.h"

#include <algorithm>
#include <deque>
#include <span>
#include <utility>

#include "engine/chat/jinja/builtin.h"
#include "engine/chat/jinja/format.h"
#include "engine/chat/jinja/interpolation.h"
#include "engine/chat/jinja/operators.h"

namespace reprise::jinja {
namespace {

using Kind = Expression::Kind;

// The template has one scope. Each iteration of a loop, and each call of a macro, has its own.
struct Scope {
  Value Find(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent) {
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    return {};
  }

  const Scope* parent = nullptr;
  Variables variables;
};

// The cost of picking an element of `value`, or of copying its elements. Elements are shared, so
// their own sizes do not count.
size_t ShallowCost(const Value& value) {
  if (const List* list = value.As<List>()) return list->size() * kStepCost;
  if (const Dict* dict = value.As<Dict>()) return dict->size() * kStepCost;
  return value.cost();
}

class Evaluator {
 public:
  explicit Evaluator(Variables variables) : top_{.variables = std::move(variables)} {
    for (const Builtin& function : Functions()) top_.variables.emplace(function.name, &function);
  }

  absl::StatusOr<MarkedText> Render(const Body& body) && {
    const absl::Status status = Run(body, top_).status();
    if (!status.ok()) return WithContext(status, Cat("line ", line_));
    return std::move(out_);
  }

 private:
  using Flow = absl::StatusOr<Jump>;

  Flow Run(const Body& body, Scope& scope) {
    const Nesting nesting(depth_);
    RETURN_IF_ERROR(nesting.status());
    for (const Statement& statement : body) {
      line_ = statement.line;
      RETURN_IF_ERROR(budget_.Spend());
      Flow flow = std::visit([&](const auto& node) { return Run(node, scope); }, statement.node);
      if (!flow.ok() || *flow != Jump::kNone) return flow;
    }
    return Jump::kNone;
  }

  Flow Run(const Print& print, Scope& scope) {
    ASSIGN_OR_RETURN(const Value value, EvaluateWithBlock(print.value, print.body, scope));
    ASSIGN_OR_RETURN(const MarkedText text, ToText(value));
    if (out_.size() + text.size() > kMaxCost) return TooLarge();
    RETURN_IF_ERROR(budget_.Spend(text.size() + value.cost()));
    out_.Append(text);
    return Jump::kNone;
  }

  Flow Run(const If& choice, Scope& scope) {
    for (const If::Branch& branch : choice.branches) {
      ASSIGN_OR_RETURN(const Value condition, Evaluate(branch.condition, scope));
      if (condition.IsTrue()) return Run(branch.body, scope);
    }
    return Jump::kNone;
  }

  Flow Run(const For& loop, Scope& scope) {
    ASSIGN_OR_RETURN(const Value items, LoopItems(loop, scope));
    const List& list = *items.As<List>();
    for (int64_t index = 0; index < std::ssize(list); ++index) {
      Scope iteration = {.parent = &scope, .variables = {{"loop", Value(items, index)}}};
      RETURN_IF_ERROR(Assign(loop.targets, list[index], iteration));
      ASSIGN_OR_RETURN(const Jump jump, Run(loop.body, iteration));
      if (jump == Jump::kBreak) break;
    }
    Scope otherwise = {.parent = &scope};
    return list.empty() ? Run(loop.otherwise, otherwise) : Jump::kNone;
  }

  static Flow Run(Jump jump, Scope&) { return jump; }

  Flow Run(const Set& set, Scope& scope) {
    ASSIGN_OR_RETURN(Value value, EvaluateWithBlock(set.value, set.body, scope));
    if (set.attribute.empty()) {
      RETURN_IF_ERROR(Assign(set.targets, value, scope));
      return Jump::kNone;
    }
    const Value target = scope.Find(set.targets[0]);
    if (!target.Is<Namespace>()) return TemplateError("`", set.targets[0], "` is not a namespace");
    (*target.As<Namespace>()->variables)[set.attribute] = std::move(value);
    return Jump::kNone;
  }

  Flow Run(const With& with, Scope& scope) {
    Scope inner = {.parent = &scope};
    for (const auto& [name, value] : with.variables) {
      ASSIGN_OR_RETURN(inner.variables[name], Evaluate(value, scope));
    }
    return Run(with.body, inner);
  }

  static Flow Run(const Macro& macro, Scope& scope) {
    scope.variables[macro.name] = Value(&macro);
    return Jump::kNone;
  }

  // The list that `loop` visits, after its filter.
  Result LoopItems(const For& loop, const Scope& scope) {
    ASSIGN_OR_RETURN(Value source, Evaluate(loop.items, scope));
    if (source.Is<List>() && !loop.filter) return source;
    ASSIGN_OR_RETURN(const List items, Elements(source));
    List kept;
    for (const Value& item : items) {
      Scope iteration = {.parent = &scope};
      RETURN_IF_ERROR(Assign(loop.targets, item, iteration));
      ASSIGN_OR_RETURN(const Value keep,
                       loop.filter ? Evaluate(*loop.filter, iteration) : Value(true));
      if (keep.IsTrue()) kept.push_back(item);
    }
    return Value(std::move(kept));
  }

  absl::Status Assign(const std::vector<std::string>& targets, const Value& value, Scope& scope) {
    RETURN_IF_ERROR(budget_.Spend(targets.size() * kStepCost));
    ASSIGN_OR_RETURN(const List parts, targets.size() == 1 ? List{value} : Elements(value));
    if (parts.size() != targets.size()) {
      return TemplateError("expected ", targets.size(), " values to unpack, found ", parts.size());
    }
    for (size_t i = 0; i < parts.size(); ++i) scope.variables[targets[i]] = parts[i];
    return absl::OkStatus();
  }

  // What `body` prints, as a value.
  Result Capture(const Body& body, Scope scope) {
    MarkedText outer = std::exchange(out_, {});
    const int line = line_;
    RETURN_IF_ERROR(Run(body, scope).status());
    line_ = line;
    return Value(std::exchange(out_, std::move(outer)));
  }

  // Evaluates the expression of a `filter` or `set` tag, whose innermost operand may be the text
  // that `block` prints. That operand is evaluated first, so nothing can overwrite block_text_
  // before it is read.
  Result EvaluateWithBlock(const Expression& expression, const Body& block, const Scope& scope) {
    const Expression* first = &expression;
    while (first->kind == Kind::kFilter) first = first->operands.data();
    if (first->kind == Kind::kBlockText) {
      ASSIGN_OR_RETURN(block_text_, Capture(block, {.parent = &scope}));
    }
    return Evaluate(expression, scope);
  }

  Result Compare(const std::vector<Expression>& chain, const Scope& scope) {
    ASSIGN_OR_RETURN(Value left, Evaluate(chain[0], scope));
    for (const Expression& link : std::span(chain).subspan(1)) {
      ASSIGN_OR_RETURN(Value right, Evaluate(link.operands[0], scope));
      RETURN_IF_ERROR(budget_.Spend(OperatorCost(link.name, left, right)));
      ASSIGN_OR_RETURN(const Value holds, ApplyOperator(link.name, left, right));
      if (!holds.IsTrue()) return Value(false);
      left = std::move(right);
    }
    return Value(true);
  }

  Result Evaluate(const Expression& expression, const Scope& scope) {
    const Nesting nesting(depth_);
    RETURN_IF_ERROR(nesting.status());
    RETURN_IF_ERROR(budget_.Spend());
    const std::vector<Expression>& operands = expression.operands;
    if (expression.kind == Kind::kAnd || expression.kind == Kind::kOr) {
      ASSIGN_OR_RETURN(Value left, Evaluate(operands[0], scope));
      if (left.IsTrue() == (expression.kind == Kind::kOr)) return left;
      return Evaluate(operands[1], scope);
    }
    if (expression.kind == Kind::kConditional) {
      ASSIGN_OR_RETURN(const Value condition, Evaluate(operands[0], scope));
      return Evaluate(operands[condition.IsTrue() ? 1 : 2], scope);
    }
    if (expression.kind == Kind::kComparisons) return Compare(operands, scope);
    List values;
    values.reserve(operands.size());
    for (const Expression& operand : operands) {
      ASSIGN_OR_RETURN(values.emplace_back(), Evaluate(operand, scope));
    }
    Result result = Apply(expression, std::move(values), scope);
    if (result.ok()) RETURN_IF_ERROR(result->CheckLimits());
    return result;
  }

  // Evaluates the kinds of expression that do not short-circuit. `values` are the operands' values.
  Result Apply(const Expression& expression, List values, const Scope& scope) {
    switch (expression.kind) {
      case Kind::kLiteral:
        return expression.literal;
      case Kind::kVariable:
        return scope.Find(expression.name);
      case Kind::kList:
        return Value(std::move(values));
      case Kind::kTuple:
        return Value::Tuple(std::move(values));
      case Kind::kBlockText:
        return std::exchange(block_text_, {});
      case Kind::kDict:
        return MakeDict(values);
      case Kind::kNot:
        return Value(!values[0].IsTrue());
      case Kind::kItem:
        RETURN_IF_ERROR(RequireDefined(expression.operands[0], values[0]));
        RETURN_IF_ERROR(
            budget_.Spend(values[0].Is<List>() ? 0 : ShallowCost(values[0]) + values[1].cost()));
        return GetItem(values[0], values[1]);
      case Kind::kSlice:
        RETURN_IF_ERROR(budget_.Spend(values[0].Is<List>() ? 0 : values[0].cost()));
        return ChargeFor(GetSlice(values[0], values[1], values[2], values[3]));
      case Kind::kOperator:
        RETURN_IF_ERROR(budget_.Spend(OperatorCost(expression.name, values[0], values[1])));
        if (expression.name == "%" && values[0].Is<MarkedText>()) {
          return ChargeFor(InterpolatePercents(*values[0].As<MarkedText>(), values[1], budget_));
        }
        return ChargeFor(ApplyOperator(expression.name, values[0], values[1]));
      default:
        return Invoke(expression, std::move(values), scope);
    }
  }

  // The cost of reading an operator's operands. `+` is charged only for its result.
  static size_t OperatorCost(std::string_view name, const Value& a, const Value& b) {
    if (name == "==" || name == "!=") return std::min(a.cost(), b.cost());
    return name == "+" ? 0 : a.cost() + b.cost();
  }

  // Charges the budget for having built `result`, and returns it.
  Result ChargeFor(Result result) {
    if (result.ok()) RETURN_IF_ERROR(budget_.Spend(ShallowCost(*result)));
    return result;
  }

  static absl::Status RequireDefined(const Expression& expression, const Value& value) {
    if (!value.Is<Undefined>()) return absl::OkStatus();
    return TemplateError(expression.name.empty() ? "an item" : Cat("`", expression.name, "`"),
                         " is undefined");
  }

  Result MakeDict(const List& keys_and_values) {
    Dict dict;
    for (size_t i = 0; i < keys_and_values.size(); i += 2) {
      const Value& key = keys_and_values[i];
      RETURN_IF_ERROR(budget_.Spend(dict.size() * (kStepCost + key.cost())));
      auto entry = std::ranges::find(dict, key, &Dict::value_type::first);
      if (entry == dict.end()) entry = dict.emplace(entry, key, Value());
      entry->second = keys_and_values[i + 1];
    }
    return Value(std::move(dict));
  }

  // Calls a filter, a test, a method, a macro or a function.
  Result Invoke(const Expression& call, List values, const Scope& scope) {
    Arguments arguments;
    for (size_t i = 0; i < values.size(); ++i) {
      arguments.emplace_back(call.operands[i].keyword, std::move(values[i]));
    }
    const auto from = [&](const BuiltinTable& table, std::string_view kind) {
      return InvokeByName(table, kind, call.name, std::move(arguments), budget_);
    };
    if (call.kind == Kind::kFilter) return from(Filters(), "filter");
    if (call.kind == Kind::kTest) return from(Tests(), "test");
    if (call.kind == Kind::kMethod) {
      const Value& object = arguments[0].second;
      RETURN_IF_ERROR(RequireDefined(call.operands[0], object));
      if (object.Is<MarkedText>()) return from(StringMethods(), "string method");
      if (object.Is<Dict>()) return from(DictMethods(), "dict method");
      if (object.Is<List>()) return from(ListMethods(), "list method");
      if (object.Is<Loop>() && call.name == "cycle" && arguments.size() > 1) {
        return arguments[1 + object.As<Loop>()->index % (arguments.size() - 1)].second;
      }
      return TemplateError("unsupported method `", call.name, "` of ", object.TypeName());
    }
    const Value callee = scope.Find(call.name);
    if (const auto* macro = callee.As<const Macro*>()) {
      return CallMacro(**macro, std::move(arguments));
    }
    if (const auto* function = callee.As<const Builtin*>()) {
      return (*function)->Invoke(std::move(arguments), budget_);
    }
    if (call.name == "dict") return DictOf(arguments);
    if (call.name == "namespace") return MakeNamespace(arguments);
    return TemplateError("unsupported function `", call.name, "`");
  }

  Result CallMacro(const Macro& macro, Arguments arguments) {
    const std::vector<std::string_view> names(macro.parameters.begin(), macro.parameters.end());
    RETURN_IF_ERROR(budget_.Spend(names.size() * (arguments.size() + kStepCost)));
    ASSIGN_OR_RETURN(List values, Bind(names, std::move(arguments)));
    Scope scope = {.parent = &top_};
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i].Is<Undefined>()) {
        ASSIGN_OR_RETURN(values[i], Evaluate(macro.defaults[i], scope));
      }
      scope.variables[macro.parameters[i]] = values[i];
    }
    return Capture(macro.body, std::move(scope));
  }

  // Python's dict(): the arguments are a dict or a list of pairs, and then keywords.
  Result DictOf(const Arguments& arguments) {
    List keys_and_values;
    for (const auto& [keyword, value] : arguments) {
      if (!keyword.empty()) {
        keys_and_values.insert(keys_and_values.end(), {Value(keyword), value});
      } else if (const Dict* dict = value.As<Dict>()) {
        for (const auto& [key, item] : *dict)
          keys_and_values.insert(keys_and_values.end(), {key, item});
      } else {
        ASSIGN_OR_RETURN(const List pairs, Elements(value));
        for (const Value& pair : pairs) {
          const List* parts = pair.As<List>();
          if (parts == nullptr || parts->size() != 2)
            return TemplateError("expected pairs for a dict");
          keys_and_values.insert(keys_and_values.end(), parts->begin(), parts->end());
        }
      }
      if (keys_and_values.size() > kMaxElements) return TooLarge();
    }
    return MakeDict(keys_and_values);
  }

  Result MakeNamespace(const Arguments& arguments) {
    ASSIGN_OR_RETURN(const Value dict, DictOf(arguments));
    Variables& variables = namespaces_.emplace_back();
    for (const auto& [key, value] : *dict.As<Dict>()) {
      ASSIGN_OR_RETURN(const MarkedText* name, key.Text());
      RETURN_IF_ERROR(budget_.Spend(name->size()));
      variables[std::string(name->view())] = value;
    }
    return Value(Namespace{&variables});
  }

  Scope top_;
  std::deque<Variables> namespaces_;
  MarkedText out_;
  Value block_text_;
  Budget budget_;
  int depth_ = 0;
  int line_ = 1;  // The line of the statement that is running.
};

}  // namespace

absl::StatusOr<MarkedText> Render(const Body& body, Variables variables) {
  return Evaluator(std::move(variables)).Render(body);
}

}  // namespace reprise::jinja
