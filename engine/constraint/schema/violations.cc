#include "engine/constraint/schema/violations.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/base/status.h"

namespace reprise::constraint {
namespace {

constexpr int kStepsPerWay = sizeof(Schema);
// Up to this many array positions each get a way in which that item fails. More share one way,
// which uses `contains`.
constexpr size_t kMaxFailingPlaces = 8;
constexpr Number kInfinity = std::numeric_limits<Number>::infinity();

absl::Status Unsupported(const ViolationFinder::Query& query, std::string_view keyword) {
  return InvalidArgument(
      query.keyword->Path(), ": this asks for values that break ", query.schema.Path(), "/",
      keyword, ", which is not supported; say what a ",
      "value must be instead, as with anyOf, or a required property with a const");
}

std::set<std::string> NamesIn(const Schemas& objects, std::vector<std::string> Schema::* list,
                              Budget& budget) {
  std::set<std::string> names;
  for (const Schema* object : objects) {
    for (const std::string& name : object->*list) {
      if (budget.Spend(10 + name.size())) names.insert(name);
    }
  }
  return names;
}

bool HasPatterns(const Schema* object) { return !object->pattern_properties.empty(); }

Schemas OtherProperties(const Schemas& objects) {
  Schemas schemas;
  for (const Schema* object : objects) {
    if (object->other_properties != nullptr) schemas.push_back(object->other_properties);
  }
  return schemas;
}

}  // namespace

absl::StatusOr<Violations> ViolationFinder::Find(const Query& query) {
  const uint8_t types = query.conjunction.scalars.types;
  Violations found;
  if (types & kStringType) AddStringWays(query, found);
  if (types & kNumberTypes) AddNumberWays(query, found);
  if (!query.schema.DescribesContainers()) return found;
  if (types & kArrayType) RETURN_IF_ERROR(AddArrayWays(query, found));
  if (types & kObjectType) RETURN_IF_ERROR(AddObjectWays(query, found));
  return found;
}

void ViolationFinder::AddStringWays(const Query& query, Violations& found) {
  const StringRules& negated = query.schema.scalars.strings;
  AddCountWays(query, kStringType, query.conjunction.scalars.strings.length, negated.length, found);
  for (size_t i = 0; i < negated.patterns.size(); ++i) {
    found.ways.push_back(Way(query, kStringType, Cat("pattern ", i), [&](Schema& way) {
      way.scalars.strings.excluded_patterns = {negated.patterns[i]};
    }));
  }
  if (negated.enum_values == nullptr) return;
  found.ways.push_back(Way(query, kStringType, "unlisted", [&](Schema& way) {
    way.scalars.strings.excluded_lists = {negated.enum_values};
  }));
}

void ViolationFinder::AddNumberWays(const Query& query, Violations& found) {
  const NumberRules& own = query.conjunction.scalars.numbers;
  const NumberRules& negated = query.schema.scalars.numbers;
  int index = 0;
  const auto add = [&](const NumberRules& rules) {
    found.ways.push_back(
        Way(query, kNumberTypes, Cat(index++), [&](Schema& way) { way.scalars.numbers = rules; }));
  };
  const auto below = [](Number value) { return std::nextafter(value, -kInfinity); };
  const auto above = [](Number value) { return std::nextafter(value, kInfinity); };
  if (negated.min > -kInfinity) add({.max = below(negated.min)});
  if (negated.max < kInfinity) add({.min = above(negated.max)});
  if ((query.schema.scalars.types & kFractionType) == 0) add({.non_divisors = {1}});
  for (const Number divisor : negated.divisors) add({.non_divisors = {divisor}});
  if (!negated.enum_values) return;
  // The gaps between the enum's numbers, except for gaps that hold no number of the conjunction's
  // own enum.
  Number min = -kInfinity;
  const auto add_gap = [&](Number max) {
    budget_.Spend(10);
    const auto first =
        own.enum_values ? own.enum_values->lower_bound(min) : negated.enum_values->end();
    const bool is_empty = own.enum_values && (first == own.enum_values->end() || *first > max);
    if (is_empty) {
      ++index;
    } else {
      add({min, max});
    }
  };
  for (const Number value : *negated.enum_values) {
    add_gap(below(value));
    min = above(value);
  }
  add_gap(kInfinity);
}

absl::Status ViolationFinder::AddArrayWays(const Query& query, Violations& found) {
  const Schemas& own = query.conjunction.containers;
  const Schema& negated = query.schema;
  const CountRange count = ItemCount(own);
  AddCountWays(query, kArrayType, count, negated.item_count, found);
  // A longer array already fails the schema by its length.
  const size_t most = std::min(count.max, negated.item_count.max);
  const auto is_unique = [](const Schema* array) { return array->unique_items; };
  if (negated.unique_items && most > 1 && std::ranges::none_of(own, is_unique)) {
    return Unsupported(query, "uniqueItems");
  }
  if (negated.contains != nullptr) {
    found.ways.push_back(Way(query, kArrayType, "no item",
                             [&](Schema& way) { way.other_items = Not(query, negated.contains); }));
  }
  const size_t prefix_size = std::max(PrefixSize(own), negated.prefix_items.size());
  for (size_t i = 0; i < most && budget_.Spend(own.size()); ++i) {
    const Schemas values = SchemasAtIndex(own, i);
    const Schemas items = SchemasAtIndex({&negated}, i);
    const bool may_fail = !items.empty() && MayFail(query, values, items[0]);
    // The items from here on are alike. If none can fail, or each must, the first stands for all.
    const bool is_last = i >= prefix_size && (!may_fail || !overlaps_.MayMeet(values, *items[0]));
    if (i >= prefix_size && !is_last && most - i > kMaxFailingPlaces) {
      if (prefix_size > 0) return Unsupported(query, "items");
      found.ways.push_back(Way(query, kArrayType, "some item",
                               [&](Schema& way) { way.contains = Not(query, items[0]); }));
      break;
    }
    if (may_fail) {
      found.ways.push_back(Way(query, kArrayType, Cat("item ", i), [&](Schema& way) {
        budget_.Spend(2 * i);
        way.item_count.min = i + 1;
        way.prefix_items.resize(i);
        way.prefix_items.push_back(Not(query, items[0]));
      }));
    }
    if (is_last) break;
  }
  return absl::OkStatus();
}

absl::Status ViolationFinder::AddObjectWays(const Query& query, Violations& found) {
  const Schemas& own = query.conjunction.containers;
  const Schema& negated = query.schema;
  const size_t other_ways = found.ways.size();
  AddCountWays(query, kObjectType, PropertyCount(own), negated.property_count, found);

  const std::set<std::string> required = NamesIn(own, &Schema::required, budget_);
  const std::set<std::string> negated_required = NamesIn({&negated}, &Schema::required, budget_);
  std::set<std::string> declared = NamesIn(own, &Schema::property_order, budget_);
  declared.insert(required.begin(), required.end());
  std::set<std::string> names = NamesIn({&negated}, &Schema::property_order, budget_);
  names.insert(negated_required.begin(), negated_required.end());
  if (negated.other_properties || negated.property_names || HasPatterns(&negated)) {
    names.insert(declared.begin(), declared.end());
  }
  std::vector<const Schema*> undeclared_ways;
  bool lacks_a_name = false;
  for (const std::string& name : names) {
    if (budget_.exhausted()) break;
    const bool may_be_missing = negated_required.contains(name) && !required.contains(name);
    // Most of the conjunction's objects lack any name that it does not declare, so one way to fail
    // by such a missing name is kept.
    const bool is_kept = !query.prefer_declared || declared.contains(name) ||
                         (may_be_missing && !std::exchange(lacks_a_name, true));
    for (const Schema* way : WaysByProperty(query, name, may_be_missing)) {
      (is_kept ? found.ways : undeclared_ways).push_back(way);
    }
  }
  if (found.ways.size() == other_ways) {
    found.ways.insert(found.ways.end(), undeclared_ways.begin(), undeclared_ways.end());
  } else if (!undeclared_ways.empty()) {
    found.is_incomplete = true;
  }
  if (!MadeUpNameCanBreak(query)) return absl::OkStatus();

  const bool has_patterns = std::ranges::any_of(own, HasPatterns);
  if (declared.empty() && negated.properties.empty() && !has_patterns && !HasPatterns(&negated) &&
      negated.other_properties &&
      !overlaps_.MayMeet(OtherProperties(own), *negated.other_properties)) {
    found.ways.push_back(
        Way(query, kObjectType, "any property", [](Schema& way) { way.property_count.min = 1; }));
    return absl::OkStatus();
  }
  if (found.ways.size() == other_ways) {
    return Unsupported(query, negated.other_properties ? "additionalProperties"
                              : HasPatterns(&negated)  ? "patternProperties"
                                                       : "propertyNames");
  }
  found.is_incomplete = true;
  return absl::OkStatus();
}

std::vector<const Schema*> ViolationFinder::WaysByProperty(const Query& query,
                                                           const std::string& name,
                                                           bool may_be_missing) {
  std::vector<const Schema*> ways;
  const auto add = [&](std::string_view kind, const Schema* value, bool is_required) {
    const std::string tag = Cat(kind, is_required ? " required " : " optional ", name);
    ways.push_back(Way(query, kObjectType, tag, [&](Schema& way) {
      if (is_required) way.RequireAnywhere(name);
      if (value == nullptr) return;
      way.property_order = {name};
      way.properties[name] = value;
    }));
  };
  const Schemas values = SchemasOfProperty(query.conjunction.containers, name, budget_);
  const Schemas negated = AgreedSchemasOfProperty(query.schema, name, budget_);
  for (size_t i = 0; i < negated.size(); ++i) {
    // One way stands for both a wrong value and none.
    if (MayFail(query, values, negated[i])) add(Cat(i), Not(query, negated[i]), !may_be_missing);
  }
  if (may_be_missing && ways.empty()) add("missing", NoValue(), /*is_required=*/false);
  if (query.schema.property_names == nullptr) return ways;
  const Schema* text = Way(query, kStringType, Cat("text ", name), [&](Schema& way) {
    way.scalars.strings.enum_values = std::make_shared<std::set<std::string>>(std::set{name});
  });
  const std::vector<Conjunction>* failing =
      lookup_({text, Not(query, query.schema.property_names)});
  if (failing != nullptr && !failing->empty()) add("name", nullptr, /*is_required=*/true);
  return ways;
}

bool ViolationFinder::MadeUpNameCanBreak(const Query& query) {
  const Schemas& own = query.conjunction.containers;
  const Schema& negated = query.schema;
  const auto is_closed = [&](const Schema* object) {
    return !HasPatterns(object) && object->other_properties &&
           overlaps_.IsEmpty({object->other_properties});
  };
  if (std::ranges::any_of(own, is_closed)) return false;
  if (negated.property_names != nullptr) {
    Schemas names = {Way(query, kStringType, "any name", [](Schema&) {})};
    for (const Schema* object : own) {
      if (object->property_names != nullptr) names.push_back(object->property_names);
    }
    if (MayFail(query, names, negated.property_names)) return true;
  }
  // Whether a property whose value meets `values` can break the schema, if its name matches
  // `pattern`. A null `pattern` stands for names that match no pattern of the conjunction.
  const auto can_break = [&](const Automaton* pattern, const Schemas& values) {
    bool is_covered = false;
    for (const PatternProperty& other : negated.pattern_properties) {
      is_covered |= other.surely == pattern;
    }
    for (const PatternProperty& other : negated.pattern_properties) {
      if (is_covered && other.surely != pattern) continue;
      if (MayFail(query, values, other.value)) return true;
    }
    return !is_covered && negated.other_properties &&
           MayFail(query, values, negated.other_properties);
  };
  for (const Schema* object : own) {
    for (const PatternProperty& pattern : object->pattern_properties) {
      if (!budget_.exhausted() && can_break(pattern.surely, {pattern.value})) return true;
    }
  }
  return can_break(nullptr, OtherProperties(own));
}

void ViolationFinder::AddCountWays(const Query& query, Type type, CountRange own,
                                   CountRange negated, Violations& found) {
  const auto add = [&](const char* tag, CountRange counts) {
    found.ways.push_back(Way(query, type, tag, [&](Schema& way) {
      (type == kStringType  ? way.scalars.strings.length
       : type == kArrayType ? way.item_count
                            : way.property_count) = counts;
    }));
  };
  if (own.min < negated.min) add("fewer", {.max = negated.min - 1});
  if (own.max > negated.max) add("more", {.min = negated.max + 1});
}

const Schema* ViolationFinder::Way(const Query& query, uint8_t types, const std::string& tag,
                                   absl::FunctionRef<void(Schema&)> fill) {
  const auto [entry, is_new] = ways_.try_emplace({&query.schema, query.keyword, types, tag});
  budget_.Spend((is_new ? kStepsPerWay : 20) + tag.size());
  Schema& way = entry->second;
  if (is_new) {
    way.parent = query.keyword;
    way.scalars.types = types;
    fill(way);
  }
  return &way;
}

const Schema* ViolationFinder::Not(const Query& query, const Schema* schema) {
  const Query inner = {query.conjunction, *schema, query.keyword, query.prefer_declared};
  return Way(inner, kAllTypes, "not", [&](Schema& way) {
    way.conditionals = {{.test = schema, .then = NoValue(), .keyword = query.keyword}};
  });
}

bool ViolationFinder::MayFail(const Query& query, Schemas values, const Schema* schema) {
  values.push_back(Not(query, schema));
  return !overlaps_.IsEmpty(values);
}

}  // namespace reprise::constraint
