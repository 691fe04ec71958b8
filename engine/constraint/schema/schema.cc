#include "engine/constraint/schema/schema.h"

#include <algorithm>
#include <iterator>

#include "engine/base/utf8.h"
#include "engine/constraint/automata/regex.h"

namespace reprise::constraint {
namespace {

template <typename T>
std::set<T> Common(const std::set<T>& a, const std::set<T>& b, Budget& budget) {
  budget.Spend(4 * (a.size() + b.size()));
  std::set<T> common;
  std::ranges::set_intersection(a, b, std::inserter(common, common.end()));
  return common;
}

// Appends those of `more` that `values` lacks. A set of pointers would make the order, and so the
// budget spent, depend on addresses.
template <typename T>
void AddNew(std::vector<T>& values, const std::vector<T>& more, Budget& budget) {
  for (const T& value : more) {
    budget.Spend(values.size());
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  }
}

void NarrowStrings(StringRules& rules, const StringRules& other, Budget& budget) {
  rules.length = rules.length & other.length;
  AddNew(rules.patterns, other.patterns, budget);
  AddNew(rules.excluded_patterns, other.excluded_patterns, budget);
  AddNew(rules.excluded_lists, other.excluded_lists, budget);
  if (other.enum_values == nullptr) return;
  if (rules.enum_values == nullptr) {
    rules.enum_values = other.enum_values;
    return;
  }
  std::set<std::string> common = Common(*rules.enum_values, *other.enum_values, budget);
  for (const std::string& text : common) budget.Spend(text.size());
  rules.enum_values = std::make_shared<const std::set<std::string>>(std::move(common));
}

void NarrowNumbers(NumberRules& rules, const NumberRules& other, Budget& budget) {
  rules.min = std::max(rules.min, other.min);
  rules.max = std::min(rules.max, other.max);
  rules.divisors.insert(other.divisors.begin(), other.divisors.end());
  rules.non_divisors.insert(other.non_divisors.begin(), other.non_divisors.end());
  if (!other.enum_values) return;
  rules.enum_values = Common(rules.enum_values ? *rules.enum_values : *other.enum_values,
                             *other.enum_values, budget);
}

}  // namespace

const Automaton& TextPattern::Possibly(Budget& budget) const {
  if (possibly_) return *possibly_;
  absl::StatusOr<Automaton> texts = TextsContaining(loose_pattern_, Match::kPossibly, budget);
  if (!texts.ok()) texts = AnyText(budget);
  if (budget.exhausted()) return surely_;  // The caller discards it. Nothing is cached.
  return possibly_.emplace(*std::move(texts));
}

bool StringRules::Allows(const std::string& text, Budget& budget) const {
  const size_t tests = 1 + patterns.size() + excluded_patterns.size() + excluded_lists.size();
  if (!budget.Spend((10 + text.size()) * tests)) return false;
  const std::u32string characters = CodePoints(text);
  const auto surely = [&](auto* pattern) { return pattern->surely().Accepts(characters); };
  const auto possibly = [&](auto* pattern) {
    return pattern->Possibly(budget).Accepts(characters);
  };
  const auto holds = [&](const TextList& list) { return list->contains(text); };
  return length.Contains(characters.size()) && (enum_values == nullptr || holds(enum_values)) &&
         std::ranges::all_of(patterns, surely) &&
         std::ranges::none_of(excluded_patterns, possibly) &&
         std::ranges::none_of(excluded_lists, holds);
}

Automaton StringRules::Filter(Automaton texts, Budget& budget) const {
  for (const TextPattern* pattern : patterns)
    texts = Intersection(texts, pattern->surely(), budget);
  for (const TextPattern* pattern : excluded_patterns) {
    texts = Difference(texts, pattern->Possibly(budget), budget);
  }
  for (const TextList& list : excluded_lists) {
    if (budget.exhausted()) break;
    std::vector<std::u32string> excluded;
    for (const std::string& text : *list) excluded.push_back(CodePoints(text));
    texts = Difference(texts, OneOf(std::move(excluded), budget), budget);
  }
  return texts;
}

void ScalarRules::Narrow(const ScalarRules& other, Budget& budget) {
  types &= other.types;
  NarrowStrings(strings, other.strings, budget);
  NarrowNumbers(numbers, other.numbers, budget);
  if (strings.length.empty() || (strings.enum_values && strings.enum_values->empty()))
    types &= ~kStringType;
  if (numbers.min > numbers.max || (numbers.enum_values && numbers.enum_values->empty())) {
    types &= ~kNumberTypes;
  }
}

int64_t ScalarRules::CostToCopy() const {
  const size_t enum_values = numbers.enum_values ? numbers.enum_values->size() : 0;
  return 30 + 8 * (enum_values + numbers.divisors.size() + numbers.non_divisors.size() +
                   strings.patterns.size() + strings.excluded_patterns.size() +
                   strings.excluded_lists.size());
}

std::string Schema::Path() const {
  constexpr size_t kMaxBytes = 400;
  Schemas chain;
  for (const Schema* link = this; link != nullptr; link = link->parent) chain.push_back(link);
  std::string path;
  for (auto link = chain.rbegin(); link != chain.rend() && path.size() <= kMaxBytes; ++link) {
    path += (*link)->path_suffix;
  }
  return path.size() <= kMaxBytes ? path : Excerpt(path, kMaxBytes);
}

bool Schema::DescribesContainers() const {
  return !prefix_items.empty() || other_items != nullptr || item_count != CountRange() ||
         unique_items || contains != nullptr || !properties.empty() ||
         !pattern_properties.empty() || other_properties != nullptr || property_names != nullptr ||
         !required.empty() || property_count != CountRange();
}

void Schema::RequireAnywhere(const std::string& name) {
  required.push_back(name);
  required_anywhere.push_back(name);
}

const Schema* NoValue() {
  static const Schema no_value = {.path_suffix = "#", .scalars = {.types = 0}};
  return &no_value;
}

}  // namespace reprise::constraint
