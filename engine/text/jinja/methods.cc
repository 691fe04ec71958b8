// The methods of strings and dicts.
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/strings.h"

namespace reprise::jinja {
namespace {

const MarkedText& Self(const Call& call) { return *call[0].As<MarkedText>(); }

absl::StatusOr<const MarkedText*> TextOrNull(const Value& value) {
  if (value.IsAbsent()) return nullptr;
  return value.Text();
}

absl::StatusOr<int64_t> CountOrAll(const Value& value) {
  return value.IsAbsent() ? -1 : value.Integer();
}

template <Ends kEnds>
Result StripMethod(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText* characters, TextOrNull(call[1]));
  return Value(Strip(Self(call), characters, kEnds));
}

template <Case kCase>
Result CaseMethod(const Call& call) {
  return Value(ChangeCase(Self(call), kCase));
}

Result SplitMethod(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText* separator, TextOrNull(call[1]));
  ASSIGN_OR_RETURN(const int64_t max_cuts, CountOrAll(call[2]));
  ASSIGN_OR_RETURN(List parts, Split(Self(call), separator, max_cuts));
  return Value(std::move(parts));
}

Result JoinMethod(const Call& call) {
  ASSIGN_OR_RETURN(const List parts, Elements(call[1]));
  ASSIGN_OR_RETURN(MarkedText joined, Join(parts, Self(call)));
  return Value(std::move(joined));
}

Result Replace(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText* old, call[1].Text());
  ASSIGN_OR_RETURN(const MarkedText* replacement, call[2].Text());
  ASSIGN_OR_RETURN(const int64_t count, CountOrAll(call[3]));
  ASSIGN_OR_RETURN(const List parts, Split(Self(call), old, count));
  RETURN_IF_ERROR(call.budget.Spend(parts.size() * kStepWeight));
  ASSIGN_OR_RETURN(MarkedText joined, Join(parts, *replacement));
  return Value(std::move(joined));
}

// The argument is a string, or a tuple of strings of which any will do.
template <Ends kEnd>
Result HasAtEnd(const Call& call) {
  const std::string_view text = Self(call).view();
  for (const Value& option : call[1].Is<List>() ? *call[1].As<List>() : List{call[1]}) {
    ASSIGN_OR_RETURN(const MarkedText* part, option.Text());
    if (kEnd == Ends::kLeft ? text.starts_with(part->view()) : text.ends_with(part->view())) {
      return Value(true);
    }
  }
  return Value(false);
}

Result FindMethod(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText* part, call[1].Text());
  const std::string_view text = Self(call).view();
  const size_t at = Find(text, part->view());
  return Value(at == std::string_view::npos ? -1 : CountCharacters(text.substr(0, at)));
}

Result Get(const Call& call) {
  Value item = GetItem(call[0], call[1]);
  if (!item.Is<Undefined>()) return item;
  return call[2].Is<Undefined>() ? Value(None()) : call[2];
}

Result Keys(const Call& call) { return Value(*Elements(call[0])); }

Result Values(const Call& call) {
  List values;
  for (const auto& entry : *call[0].As<Dict>()) values.push_back(entry.second);
  return Value(std::move(values));
}

Result Items(const Call& call) {
  List items;
  for (const auto& [key, value] : *call[0].As<Dict>()) items.emplace_back(List{key, value});
  return Value(std::move(items));
}

}  // namespace

const BuiltinTable& StringMethods() {
  static const BuiltinTable table = {
      {"capitalize", {"self"}, CaseMethod<Case::kCapitalized>},
      {"endswith", {"self", "suffix"}, HasAtEnd<Ends::kRight>},
      {"find", {"self", "sub"}, FindMethod},
      {"join", {"self", "iterable"}, JoinMethod},
      {"lower", {"self"}, CaseMethod<Case::kLower>},
      {"lstrip", {"self", "chars"}, StripMethod<Ends::kLeft>},
      {"replace", {"self", "old", "new", "count"}, Replace},
      {"rstrip", {"self", "chars"}, StripMethod<Ends::kRight>},
      {"split", {"self", "sep", "maxsplit"}, SplitMethod},
      {"startswith", {"self", "prefix"}, HasAtEnd<Ends::kLeft>},
      {"strip", {"self", "chars"}, StripMethod<Ends::kBoth>},
      {"upper", {"self"}, CaseMethod<Case::kUpper>},
  };
  return table;
}

const BuiltinTable& DictMethods() {
  static const BuiltinTable table = {
      {"get", {"self", "key", "default"}, Get},
      {"items", {"self"}, Items},
      {"keys", {"self"}, Keys},
      {"values", {"self"}, Values},
  };
  return table;
}

}  // namespace reprise::jinja
