#include "engine/constraint/schema/overlap.h"

#include <algorithm>
#include <cmath>

namespace reprise::constraint {
namespace {

// Whether `rules`, with `types`, may allow a number from `min` to `max`.
bool MayHaveNumber(const NumberRules& rules, uint8_t types, Number min, Number max,
                   Budget& budget) {
  const bool integers_only = (types & kFractionType) == 0;
  min = std::max(min, rules.min);
  max = std::min(max, rules.max);
  if (rules.enum_values) {
    return std::ranges::any_of(*rules.enum_values, [&](Number value) {
      budget.Spend(5 + 50 * (rules.divisors.size() + rules.non_divisors.size()));
      return min <= value && value <= max && (!integers_only || value == std::floor(value)) &&
             (budget.exhausted() || rules.Allows(value));
    });
  }
  const auto is_divisor = [&](Number divisor) {
    return rules.divisors.contains(divisor) || (integers_only && divisor == 1);
  };
  if (std::ranges::any_of(rules.non_divisors, is_divisor)) return false;
  return integers_only ? std::ceil(min) <= std::floor(max) : min <= max;
}

}  // namespace

uint8_t OverlapFinder::NonEmptyTypes(const Conjunction& conjunction) {
  uint8_t types = conjunction.scalars.types;
  const NumberRules& numbers = conjunction.scalars.numbers;
  if ((types & kNumberTypes) && !MayHaveNumber(numbers, types, numbers.min, numbers.max, budget_)) {
    types &= ~kNumberTypes;
  }
  if ((types & kStringType) && !HasString(conjunction.scalars.strings)) types &= ~kStringType;
  if ((types & kArrayType) && !HasArray(conjunction.containers)) types &= ~kArrayType;
  if ((types & kObjectType) && !HasObject(conjunction.containers)) types &= ~kObjectType;
  return types;
}

bool OverlapFinder::HasString(const StringRules& rules) {
  if (rules.enum_values != nullptr) {
    return std::ranges::any_of(
        *rules.enum_values, [&](const std::string& text) { return rules.Allows(text, budget_); });
  }
  // Intersecting patterns is costly, and rarely gives nothing unless one is excluded.
  if (rules.excluded_patterns.empty()) return true;
  const auto is_excluded = [&](const TextPattern* pattern) {
    return std::ranges::count(rules.excluded_patterns, pattern) > 0;
  };
  return std::ranges::none_of(rules.patterns, is_excluded) &&
         !rules.Filter(AnyText(budget_), budget_).empty();
}

bool OverlapFinder::HasArray(const Schemas& containers) {
  const CountRange count = ItemCount(containers);
  const size_t needed = std::min<size_t>(count.min, PrefixSize(containers) + 1);
  for (size_t i = 0; i < needed && budget_.Spend(containers.size()); ++i) {
    if (IsEmpty(SchemasAtIndex(containers, i))) return false;
  }
  return !count.empty();
}

bool OverlapFinder::HasObject(const Schemas& containers) {
  // Backward, because the schema added last is the likeliest to conflict.
  for (auto object = containers.rbegin(); object != containers.rend(); ++object) {
    for (const std::string& name : (*object)->required) {
      if (budget_.exhausted()) return true;
      if (IsEmpty(SchemasOfProperty(containers, name, budget_))) return false;
    }
  }
  return !PropertyCount(containers).empty();
}

bool OverlapFinder::IsEmpty(const Schemas& values) {
  const std::vector<Conjunction>* conjunctions = lookup_(values);
  return conjunctions != nullptr && conjunctions->empty();
}

uint8_t OverlapFinder::SharedTypes(const Conjunction& conjunction, const Schema& schema) {
  return SharedTypes(conjunction, conjunction.scalars.types, schema, Reach());
}

bool OverlapFinder::MayMeet(const Schemas& values, const Schema& schema) {
  return MayMeet(values, schema, Reach());
}

bool OverlapFinder::MayMeet(const Schemas& values, const Schema& schema, Reach reach) {
  const std::vector<Conjunction>* conjunctions = lookup_(values);
  return conjunctions == nullptr ||
         std::ranges::any_of(*conjunctions, [&](const Conjunction& conjunction) {
           return SharedTypes(conjunction, conjunction.scalars.types, schema, reach) != 0;
         });
}

// Treats oneOf as anyOf, and ignores conditionals. Both are safe, because they only make the schema
// allow more.
uint8_t OverlapFinder::SharedTypes(const Conjunction& conjunction, uint8_t types,
                                   const Schema& schema, Reach reach) {
  if (types == 0 || reach.links-- == 0 || !budget_.Spend(5)) return types;
  const uint8_t null_type = schema.nullable ? types & kNullType : 0;
  // The two bits for numbers stay or go together.
  types &= schema.scalars.types | (schema.scalars.types & kIntegerType ? kFractionType : 0);
  if ((types & kNumberTypes) && !MayShareNumber(conjunction.scalars, schema.scalars.numbers)) {
    types &= ~kNumberTypes;
  }
  if ((types & kStringType) &&
      !MayShareString(conjunction.scalars.strings, schema.scalars.strings)) {
    types &= ~kStringType;
  }
  if (reach.levels > 0 && schema.DescribesContainers()) {
    const Reach inside = {.levels = reach.levels - 1};
    if ((types & kArrayType) && !MayShareArray(conjunction.containers, schema, inside)) {
      types &= ~kArrayType;
    }
    if ((types & kObjectType) && !MayShareObject(conjunction.containers, schema, inside)) {
      types &= ~kObjectType;
    }
  }
  for (const Schema* part : schema.all_of) types = SharedTypes(conjunction, types, *part, reach);
  for (const Alternatives& alternatives : schema.any_of) {
    uint8_t shared = 0;
    for (const Schema* option : alternatives.options) {
      shared |= SharedTypes(conjunction, types & ~shared, *option, reach);
    }
    types = shared;
  }
  return types | null_type;
}

bool OverlapFinder::MayShareString(const StringRules& own, const StringRules& other) {
  if ((own.length & other.length).empty()) return false;
  const TextList& texts = own.enum_values != nullptr ? own.enum_values : other.enum_values;
  return texts == nullptr || std::ranges::any_of(*texts, [&](const std::string& text) {
           budget_.Spend(5 + text.size() * (1 + other.patterns.size()));
           if (other.enum_values != nullptr && !other.enum_values->contains(text)) return false;
           const std::u32string characters = CodePoints(text);
           const auto may_match = [&](const TextPattern* pattern) {
             return pattern->Possibly(budget_).Accepts(characters);
           };
           return other.length.Contains(characters.size()) &&
                  std::ranges::all_of(other.patterns, may_match) && own.Allows(text, budget_);
         });
}

bool OverlapFinder::MayShareNumber(const ScalarRules& own, const NumberRules& other) {
  if (!other.enum_values)
    return MayHaveNumber(own.numbers, own.types, other.min, other.max, budget_);
  return std::ranges::any_of(*other.enum_values, [&](Number value) {
    budget_.Spend(5);
    return own.numbers.enum_values ? own.numbers.enum_values->contains(value)
                                   : MayHaveNumber(own.numbers, own.types, value, value, budget_);
  });
}

bool OverlapFinder::MayShareArray(const Schemas& own, const Schema& other, Reach reach) {
  const CountRange count = ItemCount(own) & other.item_count;
  const size_t kinds = std::max(PrefixSize(own), other.prefix_items.size()) + 1;
  for (size_t i = 0; i < std::min<size_t>(count.min, kinds) && budget_.Spend(own.size()); ++i) {
    for (const Schema* item : SchemasAtIndex({&other}, i)) {
      if (!MayMeet(SchemasAtIndex(own, i), *item, reach)) return false;
    }
  }
  return !count.empty();
}

bool OverlapFinder::MayShareObject(const Schemas& own, const Schema& other, Reach reach) {
  const auto may_share = [&](const std::string& name) {
    if (budget_.exhausted()) return true;
    const Schemas values = SchemasOfProperty(own, name, budget_);
    const Schemas asked = AgreedSchemasOfProperty(other, name, budget_);
    if (asked.empty()) return !IsEmpty(values);
    return std::ranges::all_of(asked, [&](auto* one) { return MayMeet(values, *one, reach); });
  };
  const auto may_share_required = [&](const Schema* object) {
    return std::ranges::all_of(object->required, may_share);
  };
  return !(PropertyCount(own) & other.property_count).empty() && may_share_required(&other) &&
         std::ranges::all_of(own, may_share_required);
}

}  // namespace reprise::constraint
