// The filters of lists, and of whatever else can be looped over.
#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/numbers.h"
#include "engine/chat/jinja/builtin.h"
#include "engine/chat/jinja/format.h"
#include "engine/chat/jinja/operators.h"
#include "engine/chat/jinja/strings.h"

namespace reprise::jinja {
namespace {

Result ToList(const Call& call) {
  if (call[0].Is<List>() && !call[0].IsTuple()) return call[0];
  ASSIGN_OR_RETURN(List elements, Elements(call[0]));
  RETURN_IF_ERROR(call.budget.Spend(elements.size() * kStepCost));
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

Result Items(const Call& call) {
  if (call[0].Is<Undefined>()) return Value(List());
  if (!call[0].Is<Dict>()) return TemplateError("expected a dict, found ", call[0].TypeName());
  return InvokeByName(DictMethods(), "method", "items", {{"", call[0]}}, call.budget);
}

// The attribute of `object` at a path such as "function.name" or "calls.0". With no path, `object`
// itself.
Result Attribute(Value object, const Value& path, Budget& budget) {
  if (path.IsAbsent()) return object;
  if (!path.Is<MarkedText>()) return GetItem(object, path);
  const MarkedText dot(".");
  ASSIGN_OR_RETURN(const List names, Split(*path.As<MarkedText>(), &dot, -1));
  RETURN_IF_ERROR(budget.Spend(path.cost() + names.size() * kStepCost));
  for (const Value& name : names) {
    int64_t index = 0;
    const bool is_index = absl::SimpleAtoi(std::string(name.As<MarkedText>()->view()), &index);
    object = GetItem(object, is_index ? Value(index) : name);
    // A namespace or a loop has a cost of 0, so the values inside it have not been charged for yet.
    RETURN_IF_ERROR(budget.Spend(object.cost()));
  }
  return object;
}

// The attribute at `path` of each element of `sequence`.
absl::StatusOr<List> Attributes(const Value& sequence, const Value& path, Budget& budget) {
  ASSIGN_OR_RETURN(List elements, Elements(sequence));
  RETURN_IF_ERROR(budget.Spend(elements.size() * kStepCost));
  size_t cost = 0;
  for (Value& element : elements) {
    ASSIGN_OR_RETURN(element, Attribute(element, path, budget));
    cost += element.cost();
    if (cost > kMaxCost) return TooLarge();
  }
  return elements;
}

Value FoldCase(const Value& key, const Value& case_sensitive) {
  const MarkedText* text = key.As<MarkedText>();
  return text == nullptr || case_sensitive.IsTrue() ? key : Value(ChangeCase(*text, Case::kLower));
}

// Pairs each element of `sequence` with the key that it is compared by.
absl::StatusOr<Dict> WithSortKeys(const Value& sequence, const Value& path,
                                  const Value& case_sensitive, Budget& budget) {
  ASSIGN_OR_RETURN(const List elements, Elements(sequence));
  ASSIGN_OR_RETURN(const List keys, Attributes(sequence, path, budget));
  Dict keyed;
  for (size_t i = 0; i < keys.size(); ++i) {
    keyed.emplace_back(FoldCase(keys[i], case_sensitive), elements[i]);
  }
  return keyed;
}

Result SortedValues(Dict keyed, bool reverse) {
  RETURN_IF_ERROR(SortByKey(keyed, reverse));
  List sorted;
  for (auto& entry : keyed) sorted.push_back(std::move(entry.second));
  return Value(std::move(sorted));
}

// `attribute` may be several paths, with commas between them.
Result Sort(const Call& call) {
  const MarkedText comma(",");
  const MarkedText* text = call[3].As<MarkedText>();
  ASSIGN_OR_RETURN(const List paths, text != nullptr ? Split(*text, &comma, -1) : List{call[3]});
  ASSIGN_OR_RETURN(const List elements, Elements(call[0]));
  Dict keyed;
  size_t cost = 0;
  for (const Value& element : elements) {
    List keys;
    for (const Value& path : paths) {
      ASSIGN_OR_RETURN(const Value key, Attribute(element, path, call.budget));
      cost += kStepCost + keys.emplace_back(FoldCase(key, call[2])).cost();
      if (cost > kMaxCost) return TooLarge();
    }
    keyed.emplace_back(Value(std::move(keys)), element);
  }
  return SortedValues(std::move(keyed), call[1].IsTrue());
}

Result DictSort(const Call& call) {
  const bool by_value = call[2] == Value("value");
  if (!by_value && !call[2].IsAbsent() && call[2] != Value("key")) {
    return TemplateError("expected `key` or `value` to sort by");
  }
  ASSIGN_OR_RETURN(const Value items, Items(call));
  ASSIGN_OR_RETURN(Dict keyed, WithSortKeys(items, Value(by_value), call[1], call.budget));
  return SortedValues(std::move(keyed), call[3].IsTrue());
}

template <bool kLargest>
Result MinOrMax(const Call& call) {
  ASSIGN_OR_RETURN(Dict keyed, WithSortKeys(call[0], call[2], call[1], call.budget));
  ASSIGN_OR_RETURN(const Value sorted, SortedValues(std::move(keyed), kLargest));
  return GetItem(sorted, Value(int64_t{0}));
}

Result Unique(const Call& call) {
  ASSIGN_OR_RETURN(const Dict keyed, WithSortKeys(call[0], call[2], call[1], call.budget));
  List keys;
  List kept;
  for (const auto& [key, element] : keyed) {
    RETURN_IF_ERROR(call.budget.Spend(keys.size() * (kStepCost + key.cost())));
    if (std::ranges::find(keys, key) != keys.end()) continue;
    keys.push_back(key);
    kept.push_back(element);
  }
  return Value(std::move(kept));
}

// Pairs of a key, as its first element spells it, and the elements that have it.
Result GroupBy(const Call& call) {
  ASSIGN_OR_RETURN(Dict keyed, WithSortKeys(call[0], call[1], call[3], call.budget));
  const Value fallback = FoldCase(call[2], call[3]);
  for (auto& entry : keyed) {
    if (entry.first.Is<Undefined>()) entry.first = fallback;
    RETURN_IF_ERROR(call.budget.Spend(entry.first.cost()));
  }
  RETURN_IF_ERROR(SortByKey(keyed));
  List groups;
  for (auto first = keyed.begin(), next = first; first != keyed.end(); first = next) {
    List members = {next++->second};
    while (next != keyed.end() && next->first == first->first) members.push_back(next++->second);
    ASSIGN_OR_RETURN(const Value key, Attribute(first->second, call[1], call.budget));
    groups.push_back(
        Value::Tuple({key.Is<Undefined>() ? call[2] : key, Value(std::move(members))}));
  }
  return Value(std::move(groups));
}

Result JoinFilter(const Call& call) {
  ASSIGN_OR_RETURN(const List parts, Attributes(call[0], call[2], call.budget));
  ASSIGN_OR_RETURN(const MarkedText separator, ToText(call[1]));
  ASSIGN_OR_RETURN(MarkedText joined, Join(parts, separator));
  return Value(std::move(joined));
}

Result Sum(const Call& call) {
  ASSIGN_OR_RETURN(const List terms, Attributes(call[0], call[1], call.budget));
  Value sum = call[2].Is<Undefined>() ? Value(int64_t{0}) : call[2];
  for (const Value& term : terms) {
    ASSIGN_OR_RETURN(sum, ApplyOperator("+", sum, term));
    RETURN_IF_ERROR(call.budget.Spend(sum.cost()));
  }
  return sum;
}

// Rows of `linecount` elements.
Result Batch(const Call& call) {
  ASSIGN_OR_RETURN(const List elements, Elements(call[0]));
  ASSIGN_OR_RETURN(const int64_t width, call[1].Integer());
  if (width < 1) return TemplateError("expected a count of 1 or more");
  if (std::cmp_greater(width, kMaxElements)) return TooLarge();
  List rows;
  for (int64_t begin = 0; begin < std::ssize(elements); begin += width) {
    List row(elements.begin() + begin,
             elements.begin() + std::min<int64_t>(begin + width, std::ssize(elements)));
    if (!call[2].IsAbsent()) row.resize(width, call[2]);
    rows.emplace_back(std::move(row));
  }
  return Value(std::move(rows));
}

// `slices` columns, the longer ones first.
Result Slice(const Call& call) {
  ASSIGN_OR_RETURN(const List elements, Elements(call[0]));
  ASSIGN_OR_RETURN(const int64_t count, call[1].Integer());
  if (count < 1) return TemplateError("expected a count of 1 or more");
  if (std::cmp_greater(count, kMaxElements)) return TooLarge();
  List columns;
  auto next = elements.begin();
  for (int64_t i = 0; i < count; ++i) {
    const bool is_long = i < std::ssize(elements) % count;
    const auto begin = std::exchange(next, next + std::ssize(elements) / count + (is_long ? 1 : 0));
    List column(begin, next);
    if (!is_long && !call[2].IsAbsent()) column.push_back(call[2]);
    columns.emplace_back(std::move(column));
  }
  return Value(std::move(columns));
}

Result MapAttribute(const Call& call) {
  constexpr std::array<std::string_view, 2> kParameters = {"attribute", "default"};
  ASSIGN_OR_RETURN(const List options, Bind(kParameters, call.rest));
  ASSIGN_OR_RETURN(List elements, Attributes(call[0], options[0], call.budget));
  for (Value& element : elements) {
    if (element.Is<Undefined>()) element = options[1];
  }
  return Value(std::move(elements));
}

// `call.rest` is either a filter's name and that filter's arguments, or the keywords `attribute`
// and `default`.
Result Map(const Call& call) {
  constexpr size_t kMaxArguments = 8;  // Bounds the recursion, as the filter may be `map` again.
  if (call.rest.empty() || call.rest.size() > kMaxArguments) {
    return TemplateError("expected 1 to ", kMaxArguments, " arguments");
  }
  if (!call[0].IsTrue()) return Value(List());
  if (!call.rest[0].first.empty()) return MapAttribute(call);
  ASSIGN_OR_RETURN(const MarkedText* filter, call.rest[0].second.Text());
  ASSIGN_OR_RETURN(List elements, Elements(call[0]));
  size_t cost = 0;
  for (Value& element : elements) {
    Arguments arguments = call.rest;
    arguments[0].second = element;
    ASSIGN_OR_RETURN(element, InvokeByName(Filters(), "filter", filter->view(),
                                           std::move(arguments), call.budget));
    cost += element.cost();
    if (cost > kMaxCost) return TooLarge();
  }
  return Value(std::move(elements));
}

// Applies the test named `test` to `value`. With no test, returns whether `value` is true.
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

}  // namespace

const BuiltinTable& SequenceFilters() {
  static const BuiltinTable table = {
      {"batch", {"value", "linecount", "fill_with"}, Batch},
      {"dictsort", {"value", "case_sensitive", "by", "reverse"}, DictSort},
      {"first", {"seq"}, Element<0>, false},
      {"groupby", {"value", "attribute", "default", "case_sensitive"}, GroupBy},
      {"items", {"value"}, Items},
      {"join", {"value", "d", "attribute"}, JoinFilter},
      {"last", {"seq"}, Element<-1>, false},
      {"list", {"value"}, ToList, false},
      {.name = "map", .parameters = {"self"}, .run = Map, .takes_rest = true},
      {"max", {"value", "case_sensitive", "attribute"}, MinOrMax<true>},
      {"min", {"value", "case_sensitive", "attribute"}, MinOrMax<false>},
      {"reject", {"value", "test", "argument"}, Select<false, false>},
      {"rejectattr", {"value", "attribute", "test", "argument"}, Select<false, true>},
      {"reverse", {"value"}, Reverse},
      {"select", {"value", "test", "argument"}, Select<true, false>},
      {"selectattr", {"value", "attribute", "test", "argument"}, Select<true, true>},
      {"slice", {"value", "slices", "fill_with"}, Slice},
      {"sort", {"value", "reverse", "case_sensitive", "attribute"}, Sort},
      {"sum", {"iterable", "attribute", "start"}, Sum},
      {"unique", {"value", "case_sensitive", "attribute"}, Unique},
  };
  return table;
}

}  // namespace reprise::jinja
