// The filters, as in `value | name(arguments)`.
#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/format.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/strings.h"

namespace reprise::jinja {
namespace {

Result String(const Call& call) {
  ASSIGN_OR_RETURN(MarkedText text, ToText(call[0]));
  return Value(std::move(text));
}

// A filter that is a method of its value, once that is made a string.
Result ViaMethod(std::string_view method, const Call& call) {
  Arguments arguments;
  for (const Value& value : call.values) arguments.emplace_back("", value);
  ASSIGN_OR_RETURN(arguments[0].second, String(call));
  return InvokeByName(StringMethods(), "method", method, std::move(arguments), call.budget);
}

Result Default(const Call& call) {
  if (call[2].IsTrue() ? call[0].IsTrue() : !call[0].Is<Undefined>()) return call[0];
  return call[1].Is<Undefined>() ? Value("") : call[1];
}

Result Length(const Call& call) {
  if (const auto* text = call[0].As<MarkedText>()) return Value(CountCharacters(text->view()));
  if (const auto* list = call[0].As<List>()) return Value(std::ssize(*list));
  if (const auto* dict = call[0].As<Dict>()) return Value(std::ssize(*dict));
  if (call[0].Is<Undefined>()) return Value(int64_t{0});
  return TemplateError(call[0].TypeName(), " has no length");
}

Result Int(const Call& call) {
  if (call[0].IsInteger()) return Value(*call[0].Integer());
  double number = call[0].Is<double>() ? *call[0].As<double>() : 0;
  const MarkedText* text = call[0].As<MarkedText>();
  if (text != nullptr && !absl::SimpleAtod(std::string(text->view()), &number)) number = 0;
  if (std::abs(number) < 0x1p53) return Value(static_cast<int64_t>(number));
  return TemplateError("the number is too large");
}

Result ToList(const Call& call) {
  if (call[0].Is<List>()) return call[0];
  ASSIGN_OR_RETURN(List elements, Elements(call[0]));
  RETURN_IF_ERROR(call.budget.Spend(elements.size() * kStepWeight));
  return Value(std::move(elements));
}

template <int64_t kIndex>
Result Element(const Call& call) {
  ASSIGN_OR_RETURN(const Value list, ToList(call));
  return GetItem(list, Value(kIndex));
}

Result Reverse(const Call& call) {
  ASSIGN_OR_RETURN(const Value sequence, call[0].Is<MarkedText>() ? call[0] : ToList(call));
  return GetSlice(sequence, {}, {}, Value(int64_t{-1}));
}

Result JoinFilter(const Call& call) {
  ASSIGN_OR_RETURN(const Value parts, ToList(call));
  ASSIGN_OR_RETURN(const MarkedText separator, ToText(call[1]));
  ASSIGN_OR_RETURN(MarkedText joined, Join(*parts.As<List>(), separator));
  return Value(std::move(joined));
}

Result Items(const Call& call) {
  if (call[0].Is<Undefined>()) return Value(List());
  if (!call[0].Is<Dict>()) return TemplateError("expected a dict, found ", call[0].TypeName());
  return InvokeByName(DictMethods(), "method", "items", {{"", call[0]}}, call.budget);
}

// By key, whatever its case.
Result DictSort(const Call& call) {
  ASSIGN_OR_RETURN(const Value items, Items(call));
  Dict keyed;
  for (const Value& item : *items.As<List>()) {
    const Value& key = item.As<List>()->front();
    const MarkedText* text = key.As<MarkedText>();
    keyed.emplace_back(text != nullptr ? Value(ChangeCase(*text, Case::kLower)) : key, item);
  }
  RETURN_IF_ERROR(SortByKey(keyed));
  List sorted;
  for (const auto& entry : keyed) sorted.push_back(entry.second);
  return Value(std::move(sorted));
}

// Follows a path such as "function.name".
Result Attribute(Value object, const Value& path, Budget& budget) {
  if (!path.Is<MarkedText>()) return GetItem(object, path);
  const MarkedText dot(".");
  ASSIGN_OR_RETURN(const List names, Split(*path.As<MarkedText>(), &dot, -1));
  RETURN_IF_ERROR(budget.Spend(path.weight() + names.size() * kStepWeight));
  for (const Value& name : names) object = GetItem(object, name);
  return object;
}

Result Map(const Call& call) {
  ASSIGN_OR_RETURN(List elements, Elements(call[0]));
  for (Value& element : elements) {
    if (const MarkedText* filter = call[1].As<MarkedText>()) {
      ASSIGN_OR_RETURN(
          element, InvokeByName(Filters(), "filter", filter->view(), {{"", element}}, call.budget));
    } else {
      ASSIGN_OR_RETURN(element, Attribute(element, call[2], call.budget));
      if (element.Is<Undefined>()) element = call[3];
    }
  }
  return Value(std::move(elements));
}

// With no `test`, whether `value` is true.
Result Passes(const Value& value, const Value& test, const Value& argument, Budget& budget) {
  RETURN_IF_ERROR(budget.Spend());
  if (test.Is<Undefined>()) return Value(value.IsTrue());
  ASSIGN_OR_RETURN(const MarkedText* name, test.Text());
  Arguments arguments = {{"", value}};
  if (!argument.Is<Undefined>()) arguments.emplace_back("", argument);
  return InvokeByName(Tests(), "test", name->view(), std::move(arguments), budget);
}

// Keeps the elements for which the test gives kWanted.
template <bool kWanted, bool kByAttribute>
Result Select(const Call& call) {
  constexpr size_t kTest = kByAttribute ? 2 : 1;
  ASSIGN_OR_RETURN(const List elements, call[0].IsTrue() ? Elements(call[0]) : List());
  List kept;
  for (const Value& element : elements) {
    ASSIGN_OR_RETURN(const Value value,
                     kByAttribute ? Attribute(element, call[1], call.budget) : element);
    ASSIGN_OR_RETURN(const Value passes, Passes(value, call[kTest], call[kTest + 1], call.budget));
    if (passes.IsTrue() == kWanted) kept.push_back(element);
  }
  return Value(std::move(kept));
}

// transformers' own, which escapes no HTML.
Result Json(const Call& call) {
  constexpr int64_t kMaxIndent = 1024;
  JsonStyle style = {.ensure_ascii = call[1].IsTrue(), .sort_keys = call[4].IsTrue()};
  if (!call[2].IsAbsent()) {
    ASSIGN_OR_RETURN(const int64_t indent, call[2].Integer());
    if (indent > kMaxIndent) return TemplateError("an indent of more than ", kMaxIndent);
    style.indent = std::max<int64_t>(indent, 0);
    style.item_separator = MarkedText(",");
  }
  if (!call[3].IsAbsent()) {
    ASSIGN_OR_RETURN(style.item_separator, ToText(GetItem(call[3], Value(int64_t{0}))));
    ASSIGN_OR_RETURN(style.key_separator, ToText(GetItem(call[3], Value(int64_t{1}))));
  }
  ASSIGN_OR_RETURN(MarkedText json, ToJson(call[0], style));
  return Value(std::move(json));
}

}  // namespace

const BuiltinTable& Filters() {
  static const BuiltinTable table = {
      {"capitalize", {"s"}, [](const Call& call) { return ViaMethod("capitalize", call); }},
      {"count", {"obj"}, Length, false},
      {"default", {"value", "default_value", "boolean"}, Default, false},
      {"dictsort", {"value"}, DictSort},
      {"first", {"seq"}, Element<0>, false},
      {"int", {"value"}, Int},
      {"items", {"value"}, Items},
      {"join", {"value", "d"}, JoinFilter},
      {"last", {"seq"}, Element<-1>, false},
      {"length", {"obj"}, Length, false},
      {"list", {"value"}, ToList, false},
      {"lower", {"s"}, [](const Call& call) { return ViaMethod("lower", call); }},
      {"map", {"value", "filter", "attribute", "default"}, Map},
      {"reject", {"value", "test", "argument"}, Select<false, false>},
      {"rejectattr", {"value", "attribute", "test", "argument"}, Select<false, true>},
      {"replace",
       {"s", "old", "new", "count"},
       [](const Call& call) { return ViaMethod("replace", call); }},
      {"reverse", {"value"}, Reverse},
      {"safe", {"value"}, String},
      {"select", {"value", "test", "argument"}, Select<true, false>},
      {"selectattr", {"value", "attribute", "test", "argument"}, Select<true, true>},
      {"string", {"value"}, String},
      {"tojson", {"x", "ensure_ascii", "indent", "separators", "sort_keys"}, Json},
      {"trim", {"value", "chars"}, [](const Call& call) { return ViaMethod("strip", call); }},
      {"upper", {"s"}, [](const Call& call) { return ViaMethod("upper", call); }},
  };
  return table;
}

}  // namespace reprise::jinja
