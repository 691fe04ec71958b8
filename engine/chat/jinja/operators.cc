#include "engine/chat/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <list>
#include <optional>

#include "engine/chat/jinja/format.h"
#include "engine/chat/jinja/strings.h"

namespace reprise::jinja {
namespace {

absl::Status Mismatch(std::string_view name, const Value& a, const Value& b) {
  return TemplateError("`", name, "` does not apply to ", a.TypeName(), " and ", b.TypeName());
}

// Division rounds down, and the remainder has the divisor's sign.
absl::StatusOr<Value> IntegerArithmetic(std::string_view name, int64_t a, int64_t b) {
  using Wide = __int128;
  Wide result = 0;
  if (name == "+") {
    result = Wide{a} + b;
  } else if (name == "-") {
    result = Wide{a} - b;
  } else if (name == "*") {
    result = Wide{a} * b;
  } else if (name == "**") {
    result = 1;
    // An exponent past 64 overflows unless `a` is -1, 0 or 1, and then only its parity counts.
    for (b = std::min(b, 64 + b % 2); b > 0 && result == static_cast<int64_t>(result); --b)
      result *= a;
  } else {
    const Wide remainder = (Wide{a} % b + b) % b;
    result = name == "%" ? remainder : (a - remainder) / b;
  }
  if (result != static_cast<int64_t>(result)) return TemplateError("an integer overflows 64 bits");
  return Value(static_cast<int64_t>(result));
}

absl::StatusOr<Value> Arithmetic(std::string_view name, const Value& a, const Value& b) {
  const double x = *a.Number();
  const double y = *b.Number();
  if (y == 0 && (name[0] == '/' || name == "%")) return TemplateError("division by zero");
  if (name == "/") return Value(x / y);
  if (name == "**" && (y < 0 || !a.IsInteger() || !b.IsInteger())) return Value(std::pow(x, y));
  if (a.IsInteger() && b.IsInteger()) return IntegerArithmetic(name, *a.Integer(), *b.Integer());
  if (name == "+") return Value(x + y);
  if (name == "-") return Value(x - y);
  if (name == "*") return Value(x * y);
  double remainder = std::fmod(x, y);
  if (remainder != 0 && (remainder < 0) != (y < 0)) remainder += y;
  return Value(name == "%" ? remainder : std::round((x - remainder) / y));
}

absl::StatusOr<Value> Concatenate(const Value& a, const Value& b) {
  ASSIGN_OR_RETURN(MarkedText text, ToText(a));
  ASSIGN_OR_RETURN(const MarkedText tail, ToText(b));
  text.Append(tail);
  return Value(std::move(text));
}

// `list` as a tuple if `original` is a tuple, and otherwise as a list.
Value SequenceLike(const Value& original, List list) {
  return original.IsTuple() ? Value::Tuple(std::move(list)) : Value(std::move(list));
}

absl::StatusOr<Value> Repeat(const Value& sequence, int64_t count) {
  if (count > 0 && sequence.cost() > kMaxCost / count) return TooLarge();
  if (sequence.cost() == 0) return sequence;
  if (const List* list = sequence.As<List>()) {
    List repeated;
    for (int64_t i = 0; i < count; ++i) repeated.insert(repeated.end(), list->begin(), list->end());
    return SequenceLike(sequence, std::move(repeated));
  }
  MarkedText repeated;
  for (int64_t i = 0; i < count; ++i) repeated.Append(*sequence.As<MarkedText>());
  return Value(std::move(repeated));
}

std::optional<std::partial_ordering> Order(const Value& a, const Value& b) {
  if (a.IsInteger() && b.IsInteger()) return *a.Integer() <=> *b.Integer();
  if (a.IsNumber() && b.IsNumber()) return *a.Number() <=> *b.Number();
  if (a.Is<List>() && b.Is<List>()) {
    const List& left = *a.As<List>();
    const List& right = *b.As<List>();
    const auto [x, y] = std::ranges::mismatch(left, right);
    if (x == left.end() || y == right.end()) return left.size() <=> right.size();
    return Order(*x, *y);
  }
  if (!a.Is<MarkedText>() || !b.Is<MarkedText>()) return std::nullopt;
  return a.As<MarkedText>()->view() <=> b.As<MarkedText>()->view();
}

absl::StatusOr<Value> Compare(std::string_view name, const Value& a, const Value& b) {
  const std::optional<std::partial_ordering> order = Order(a, b);
  if (!order) return Mismatch(name, a, b);
  if (*order == 0) return Value(name.ends_with('='));
  return Value(name[0] == '<' ? *order < 0 : *order > 0);
}

absl::StatusOr<Value> Contains(const Value& container, const Value& part) {
  if (const MarkedText* text = container.As<MarkedText>()) {
    if (!part.Is<MarkedText>()) return Mismatch("in", part, container);
    return Value(Find(text->view(), part.As<MarkedText>()->view()) != std::string_view::npos);
  }
  ASSIGN_OR_RETURN(const List elements, Elements(container));
  return Value(std::ranges::find(elements, part) != elements.end());
}

Value LoopAttribute(const Loop& loop, std::string_view name) {
  const int64_t length = loop.items->size();
  if (name == "index0") return Value(loop.index);
  if (name == "index") return Value(loop.index + 1);
  if (name == "revindex0") return Value(length - loop.index - 1);
  if (name == "revindex") return Value(length - loop.index);
  if (name == "first") return Value(loop.index == 0);
  if (name == "last") return Value(loop.index == length - 1);
  if (name == "length") return Value(length);
  if (name == "depth" || name == "depth0") return Value(int64_t{name == "depth" ? 1 : 0});
  if (name == "previtem" && loop.index > 0) return (*loop.items)[loop.index - 1];
  if (name == "nextitem" && loop.index + 1 < length) return (*loop.items)[loop.index + 1];
  return {};
}

Value ElementAt(const Value& sequence, int64_t index) {
  const List* list = sequence.As<List>();
  const MarkedText* text = sequence.As<MarkedText>();
  if (list == nullptr && text == nullptr) return {};
  const int64_t length = list != nullptr ? list->size() : CountCharacters(text->view());
  if (index < -length || index >= length) return {};
  if (index < 0) index += length;
  return list != nullptr ? (*list)[index] : Value(SliceCharacters(*text, index, 1, 1));
}

// A bound of a slice, counted from the start and moved into [low, low + length].
absl::StatusOr<int64_t> SliceBound(const Value& bound, int64_t absent, int64_t low,
                                   int64_t length) {
  if (bound.IsAbsent()) return absent;
  ASSIGN_OR_RETURN(const int64_t index, bound.Integer());
  return std::clamp(index < 0 ? index + length : index, low, low + length);
}

}  // namespace

absl::StatusOr<Value> ApplyOperator(std::string_view name, const Value& a, const Value& b) {
  if (name == "==") return Value(a == b);
  if (name == "!=") return Value(a != b);
  if (name.ends_with("in")) {
    ASSIGN_OR_RETURN(const Value contains, Contains(b, a));
    return Value(contains.IsTrue() == (name == "in"));
  }
  if (name == "~") return Concatenate(a, b);
  if (name[0] == '<' || name[0] == '>') return Compare(name, a, b);
  if (a.IsNumber() && b.IsNumber()) return Arithmetic(name, a, b);
  if (name == "+" && a.Is<MarkedText>() && b.Is<MarkedText>()) return Concatenate(a, b);
  if (name == "+" && a.Is<List>() && b.Is<List>()) {
    List list = *a.As<List>();
    list.insert(list.end(), b.As<List>()->begin(), b.As<List>()->end());
    return SequenceLike(a, std::move(list));
  }
  const auto is_sequence = [](const Value& x) { return x.Is<MarkedText>() || x.Is<List>(); };
  if (name == "*" && is_sequence(a) && b.IsInteger()) return Repeat(a, *b.Integer());
  if (name == "*" && a.IsInteger() && is_sequence(b)) return Repeat(b, *a.Integer());
  return Mismatch(name, a, b);
}

Value GetItem(const Value& object, const Value& key) {
  if (const Dict* dict = object.As<Dict>()) {
    const auto entry = std::ranges::find(*dict, key, &Dict::value_type::first);
    return entry == dict->end() ? Value() : entry->second;
  }
  if (key.IsInteger()) return ElementAt(object, *key.Integer());
  if (!key.Is<MarkedText>()) return {};
  const std::string_view name = key.As<MarkedText>()->view();
  if (const Loop* loop = object.As<Loop>()) return LoopAttribute(*loop, name);
  // The pairs that `groupby` makes have these names for their parts.
  if (object.IsTuple() && (name == "grouper" || name == "list")) {
    return ElementAt(object, name == "list" ? 1 : 0);
  }
  if (const Namespace* space = object.As<Namespace>()) {
    const auto variable = space->variables->find(name);
    if (variable != space->variables->end()) return variable->second;
  }
  return {};
}

absl::StatusOr<Value> GetSlice(const Value& sequence, const Value& start, const Value& stop,
                               const Value& step) {
  const List* list = sequence.As<List>();
  const MarkedText* text = sequence.As<MarkedText>();
  if (list == nullptr && text == nullptr) {
    return TemplateError("cannot slice ", sequence.TypeName());
  }
  const int64_t length = list != nullptr ? list->size() : CountCharacters(text->view());
  ASSIGN_OR_RETURN(int64_t stride, step.IsAbsent() ? 1 : step.Integer());
  if (stride == 0) return TemplateError("a slice's step is 0");
  stride = std::clamp(stride, -length - 1, length + 1);
  const bool forward = stride > 0;
  const int64_t low = forward ? 0 : -1;
  ASSIGN_OR_RETURN(const int64_t first, SliceBound(start, forward ? 0 : length - 1, low, length));
  ASSIGN_OR_RETURN(const int64_t end, SliceBound(stop, forward ? length : -1, low, length));
  const int64_t count = std::max<int64_t>(0, (end - first + stride - (forward ? 1 : -1)) / stride);
  if (text != nullptr) return Value(SliceCharacters(*text, first, count, stride));
  List slice;
  for (int64_t i = 0; i < count; ++i) slice.push_back((*list)[first + i * stride]);
  return SequenceLike(sequence, std::move(slice));
}

absl::Status SortByKey(Dict& entries, bool reverse) {
  absl::Status status;
  // A list's sort is stable, and safe even if the keys turn out to have no order.
  std::list<Dict::value_type> sorted(entries.begin(), entries.end());
  sorted.sort([&](const auto& a, const auto& b) {
    const std::optional<std::partial_ordering> order = Order(a.first, b.first);
    if (!order && status.ok()) status = Mismatch("<", a.first, b.first);
    return order && (reverse ? *order > 0 : *order < 0);
  });
  entries.assign(sorted.begin(), sorted.end());
  return status;
}

}  // namespace reprise::jinja
