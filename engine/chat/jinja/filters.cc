// Filters, as in `value | name(arguments)`. Those for strings are in text_filters.cc, and those for
// lists in sequence_filters.cc.
#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "engine/chat/jinja/builtin.h"
#include "engine/chat/jinja/format.h"
#include "engine/chat/jinja/operators.h"
#include "engine/chat/jinja/strings.h"

namespace reprise::jinja {
namespace {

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

// As Python's float(), or nothing where that fails.
std::optional<double> ToNumber(const Value& value) {
  if (value.IsNumber()) return *value.Number();
  double number = 0;
  const MarkedText* text = value.As<MarkedText>();
  if (text != nullptr && absl::SimpleAtod(std::string(text->view()), &number)) return number;
  return std::nullopt;
}

Result Int(const Call& call) {
  if (call[0].IsInteger()) return Value(*call[0].Integer());
  if (call[0].Is<LongInteger>()) return call[0];
  int64_t integer = 0;
  const MarkedText* text = call[0].As<MarkedText>();
  if (text != nullptr && absl::SimpleAtoi(std::string(text->view()), &integer))
    return Value(integer);
  const std::optional<double> number = ToNumber(call[0]);
  if (!number || std::isnan(*number)) return call[1].Is<Undefined>() ? Value(int64_t{0}) : call[1];
  if (std::abs(*number) < 0x1p53) return Value(static_cast<int64_t>(*number));
  return TemplateError("the number is too large");
}

Result Float(const Call& call) {
  if (call[0].Is<LongInteger>()) return TemplateError("the number is too large");
  if (const std::optional<double> number = ToNumber(call[0])) return Value(*number);
  return call[1].Is<Undefined>() ? Value(0.0) : call[1];
}

Result Abs(const Call& call) {
  ASSIGN_OR_RETURN(const double number, call[0].Number());
  return ApplyOperator("*", call[0], Value(int64_t{std::signbit(number) ? -1 : 1}));
}

Result Round(const Call& call) {
  constexpr int64_t kMaxPlaces = 22;  // The largest power of ten that a double holds exactly.
  ASSIGN_OR_RETURN(const double number, call[0].Number());
  ASSIGN_OR_RETURN(const int64_t places, call.IntegerOr(1, 0));
  if (places < 0 || places > kMaxPlaces)
    return TemplateError("expected 0 to ", kMaxPlaces, " places");
  const double scale = std::pow(10.0, places);
  if (call[2] == Value("ceil")) return Value(std::ceil(number * scale) / scale + 0.0);
  if (call[2] == Value("floor")) return Value(std::floor(number * scale) / scale);
  if (!call[2].IsAbsent() && call[2] != Value("common")) {
    return TemplateError("expected the method common, ceil or floor");
  }
  if (call[0].IsInteger()) return Value(*call[0].Integer());
  // Rounds through the exact decimal digits, as Python does: the double 2.675 is slightly less than
  // 2.675, and gives 2.67.
  return Value(ToNumber(Value(absl::StrFormat("%.*f", places, number))).value_or(number));
}

// A dict's items are not its attributes.
Result Attr(const Call& call) { return call[0].Is<Dict>() ? Value() : GetItem(call[0], call[1]); }

// The `tojson` of transformers, which, unlike Jinja's, does not escape HTML.
Result Json(const Call& call) {
  constexpr int64_t kMaxIndent = 1024;
  JsonStyle style = {.ensure_ascii = call[1].IsTrue(), .sort_keys = call[4].IsTrue()};
  if (!call[2].IsAbsent()) {
    const MarkedText* text = call[2].As<MarkedText>();
    ASSIGN_OR_RETURN(const int64_t width, text != nullptr ? text->size() : call[2].Integer());
    if (width > kMaxIndent) return TemplateError("an indent of more than ", kMaxIndent);
    style.indent =
        text != nullptr ? *text : MarkedText(std::string(std::max<int64_t>(width, 0), ' '));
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
  static const BuiltinTable table = [] {
    BuiltinTable rows = {
        {"abs", {"x"}, Abs},
        {"attr", {"obj", "name"}, Attr},
        {"count", {"obj"}, Length, false},
        {"d", {"value", "default_value", "boolean"}, Default, false},
        {"default", {"value", "default_value", "boolean"}, Default, false},
        {"float", {"value", "default"}, Float},
        {"int", {"value", "default"}, Int},
        {"length", {"obj"}, Length, false},
        {"round", {"value", "precision", "method"}, Round},
        {"tojson", {"x", "ensure_ascii", "indent", "separators", "sort_keys"}, Json},
    };
    for (const BuiltinTable* more : {&SequenceFilters(), &TextFilters()}) {
      rows.insert(rows.end(), more->begin(), more->end());
    }
    return rows;
  }();
  return table;
}

}  // namespace reprise::jinja
