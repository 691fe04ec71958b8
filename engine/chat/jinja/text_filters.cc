// The filters that convert their value to a string and work on that.
#include <algorithm>
#include <array>

#include "engine/base/utf8.h"
#include "engine/chat/jinja/builtin.h"
#include "engine/chat/jinja/format.h"
#include "engine/chat/jinja/interpolation.h"
#include "engine/chat/jinja/strings.h"

namespace reprise::jinja {
namespace {

Result AsString(const Value& value) {
  if (value.Is<MarkedText>()) return value;
  ASSIGN_OR_RETURN(MarkedText text, ToText(value));
  return Value(std::move(text));
}

Result String(const Call& call) { return AsString(call[0]); }

// Calls the string method `method` on values[0], with the other values as arguments. The first
// `strings` values are converted to strings.
Result ViaMethod(std::string_view method, const List& values, Budget& budget, size_t strings = 1) {
  Arguments arguments;
  for (const Value& value : values) {
    ASSIGN_OR_RETURN(Value argument, arguments.size() < strings ? AsString(value) : value);
    arguments.emplace_back("", std::move(argument));
  }
  return InvokeByName(StringMethods(), "method", method, std::move(arguments), budget);
}

template <Case kCase>
Result CaseFilter(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText text, ToText(call[0]));
  return Value(ChangeCase(text, kCase));
}

Result Trim(const Call& call) { return ViaMethod("strip", call.values, call.budget); }

Result Replace(const Call& call) { return ViaMethod("replace", call.values, call.budget, 3); }

Result Center(const Call& call) {
  ASSIGN_OR_RETURN(const int64_t width, call.IntegerOr(1, 80));
  return ViaMethod("center", {call[0], Value(width)}, call.budget);
}

Result Escape(const Call& call) {
  constexpr std::string_view kUnsafe = "&<>'\"";
  constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  ASSIGN_OR_RETURN(const MarkedText text, ToText(call[0]));
  MarkedText escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    const size_t unsafe = kUnsafe.find(text.view()[i]);
    escaped.Append(unsafe < kUnsafe.size() ? kEntities[unsafe] : text.view().substr(i, 1),
                   text.origin(i));
    if (escaped.size() > kMaxCost) return TooLarge();
  }
  return Value(std::move(escaped));
}

Result Format(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText format, ToText(call[0]));
  List positional;
  Dict named;
  for (const auto& [keyword, value] : call.rest) {
    if (keyword.empty()) positional.push_back(value);
    if (!keyword.empty()) named.emplace_back(Value(keyword), value);
  }
  if (!positional.empty() && !named.empty()) {
    return TemplateError("expected arguments with names or without, found both");
  }
  const Value arguments =
      named.empty() ? Value::Tuple(std::move(positional)) : Value(std::move(named));
  return InterpolatePercents(format, arguments, call.budget);
}

Result Indent(const Call& call) {
  ASSIGN_OR_RETURN(const int64_t width, call[1].Is<MarkedText>() ? 0 : call.IntegerOr(1, 4));
  ASSIGN_OR_RETURN(const MarkedText indent, call[1].Is<MarkedText>()
                                                ? *call[1].As<MarkedText>()
                                                : Pad(MarkedText(), width, Alignment::kLeft));
  ASSIGN_OR_RETURN(MarkedText text, ToText(call[0]));
  text.Append("\n");  // So that a last line that is empty counts.
  ASSIGN_OR_RETURN(const List lines, SplitLines(text));
  RETURN_IF_ERROR(call.budget.Spend(indent.size() + lines.size() * kStepCost));
  MarkedText indented;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) indented.Append("\n");
    if (is_first ? call[2].IsTrue() : line.IsTrue() || call[3].IsTrue()) indented.Append(indent);
    indented.Append(*line.As<MarkedText>());
    if (indented.size() > kMaxCost) return TooLarge();
  }
  return Value(std::move(indented));
}

Result Truncate(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText text, ToText(call[0]));
  ASSIGN_OR_RETURN(const int64_t length, call.IntegerOr(1, 255));
  ASSIGN_OR_RETURN(const MarkedText end, call[3].IsAbsent() ? MarkedText("...") : ToText(call[3]));
  ASSIGN_OR_RETURN(const int64_t leeway, call.IntegerOr(4, 5));
  const int64_t end_length = CountCharacters(end.view());
  if (length < end_length || leeway < 0) return TemplateError("the length or leeway is too small");
  if (CountCharacters(text.view()) - leeway <= length) return Value(text);
  MarkedText kept = SliceCharacters(text, 0, length - end_length, 1);
  if (!call[2].IsTrue()) kept = kept.Slice(0, std::min(kept.view().rfind(' '), kept.size()));
  kept.Append(end);
  return Value(std::move(kept));
}

Result WordCount(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText text, ToText(call[0]));
  int64_t words = 0;
  bool in_word = false;
  for (std::string_view rest = text.view(); !rest.empty();) {
    const std::string_view character = FirstCharacter(rest);
    const bool was_in_word = in_word;
    in_word = character == "_" || IsAlphanumeric(CodePoint(character));
    if (in_word && !was_in_word) ++words;
    rest.remove_prefix(character.size());
  }
  return Value(words);
}

}  // namespace

const BuiltinTable& TextFilters() {
  static const BuiltinTable table = {
      {"capitalize", {"s"}, CaseFilter<Case::kCapitalized>},
      {"center", {"value", "width"}, Center},
      {"e", {"s"}, Escape},
      {"escape", {"s"}, Escape},
      {"forceescape", {"value"}, Escape},
      {.name = "format", .parameters = {"self"}, .run = Format, .takes_rest = true},
      {"indent", {"s", "width", "first", "blank"}, Indent},
      {"lower", {"s"}, CaseFilter<Case::kLower>},
      {"replace", {"s", "old", "new", "count"}, Replace},
      {"safe", {"value"}, String},
      {"string", {"value"}, String},
      {"title", {"s"}, CaseFilter<Case::kJinjaTitle>},
      {"trim", {"value", "chars"}, Trim},
      {"truncate", {"s", "length", "killwords", "end", "leeway"}, Truncate},
      {"upper", {"s"}, CaseFilter<Case::kUpper>},
      {"wordcount", {"s"}, WordCount},
  };
  return table;
}

}  // namespace reprise::jinja
