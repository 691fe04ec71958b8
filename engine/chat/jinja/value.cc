#include "engine/chat/jinja/value.h"

#include <algorithm>
#include <array>

#include "engine/base/utf8.h"

namespace reprise::jinja {

Value::Value(LongInteger integer) : cost_(integer.digits.size()) {
  data_ = std::make_shared<const LongInteger>(std::move(integer));
}

Value::Value(MarkedText text) : cost_(text.size()) {
  data_ = std::make_shared<const MarkedText>(std::move(text));
}

Value::Value(List list) {
  for (const Value& element : list) AccountFor(element);
  data_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Dict dict) {
  for (const auto& [key, value] : dict) {
    AccountFor(key);
    AccountFor(value);
  }
  data_ = std::make_shared<const Dict>(std::move(dict));
}

Value::Value(const Value& list, int64_t index)
    : data_(Loop{std::get<std::shared_ptr<const List>>(list.data_), index}),
      depth_(list.depth_ + 1) {}

Value Value::Tuple(List list) {
  Value tuple(std::move(list));
  tuple.is_tuple_ = true;
  return tuple;
}

void Value::AccountFor(const Value& element) {
  cost_ += kStepCost + element.cost_;
  depth_ = std::max(depth_, element.depth_ + 1);
}

absl::Status Value::CheckLimits() const {
  if (depth_ > kMaxDepth) return TooDeep();
  return cost_ > kMaxCost ? TooLarge() : absl::OkStatus();
}

bool Value::IsTrue() const {
  if (IsNumber()) return *Number() != 0;
  if (Is<MarkedText>() || Is<List>() || Is<Dict>()) return cost_ > 0;
  return !IsAbsent();
}

absl::StatusOr<const MarkedText*> Value::Text() const {
  if (Is<MarkedText>()) return As<MarkedText>();
  return TemplateError("expected a string, found ", TypeName());
}

absl::StatusOr<int64_t> Value::Integer() const {
  if (Is<int64_t>()) return *As<int64_t>();
  if (Is<bool>()) return *As<bool>() ? 1 : 0;
  return TemplateError("expected an integer, found ", TypeName());
}

absl::StatusOr<double> Value::Number() const {
  if (Is<double>()) return *As<double>();
  if (IsInteger()) return static_cast<double>(*Integer());
  return TemplateError("expected a number, found ", TypeName());
}

std::string_view Value::TypeName() const {
  static constexpr std::array<std::string_view, std::variant_size_v<decltype(data_)>> kNames = {
      "an undefined value", "none",    "a boolean",     "an integer",  "a float",
      "a string",           "a list",  "a dict",        "a namespace", "a loop",
      "a function",         "a macro", "a long integer"};
  return kNames[data_.index()];
}

bool operator==(const Value& a, const Value& b) {
  if (a.IsInteger() && b.IsInteger()) return *a.Integer() == *b.Integer();
  if (a.IsNumber() && b.IsNumber()) return *a.Number() == *b.Number();
  if (a.data_.index() != b.data_.index() || a.cost_ != b.cost_) return false;
  if (a.Is<MarkedText>()) return a.As<MarkedText>()->view() == b.As<MarkedText>()->view();
  if (a.Is<List>()) return a.is_tuple_ == b.is_tuple_ && *a.As<List>() == *b.As<List>();
  if (a.Is<Dict>()) return std::ranges::is_permutation(*a.As<Dict>(), *b.As<Dict>());
  if (a.Is<Namespace>()) return a.As<Namespace>()->variables == b.As<Namespace>()->variables;
  if (a.Is<LongInteger>()) return a.As<LongInteger>()->digits == b.As<LongInteger>()->digits;
  return a.IsAbsent();
}

absl::StatusOr<List> Elements(const Value& value) {
  if (const List* list = value.As<List>()) return *list;
  List elements;
  if (const Dict* dict = value.As<Dict>()) {
    for (const auto& entry : *dict) elements.push_back(entry.first);
  } else if (const MarkedText* text = value.As<MarkedText>()) {
    for (size_t begin = 0, end = 0; begin < text->size(); begin = end) {
      if (elements.size() == kMaxElements) return TooLarge();
      end = begin + FirstCharacter(text->view().substr(begin)).size();
      elements.emplace_back(text->Slice(begin, end));
    }
  } else if (!value.Is<Undefined>()) {
    return TemplateError("cannot loop over ", value.TypeName());
  }
  return elements;
}

}  // namespace reprise::jinja
