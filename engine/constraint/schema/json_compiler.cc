#include "engine/constraint/schema/json_compiler.h"

#include <algorithm>

#include "engine/base/status.h"

namespace reprise::constraint {
namespace {

constexpr size_t kMaxProperties = 1024;
constexpr size_t kMaxDistinctItems = 64;
constexpr size_t kMaxKindsOfName = 16;

Schemas SchemasOfItem(const Schemas& arrays, size_t index) {
  Schemas schemas;
  for (const Schema* array : arrays) {
    const bool in_prefix = index < array->prefix_items.size();
    schemas.push_back(in_prefix ? array->prefix_items[index] : array->other_items);
  }
  std::erase(schemas, nullptr);
  return schemas;
}

// Those of `properties`, and then those that are only `required`.
std::vector<std::string> DeclaredNames(const Schemas& objects, Budget& budget) {
  std::vector<std::string> names;
  std::set<std::string_view> seen;
  for (const auto list : {&Schema::property_order, &Schema::required}) {
    for (const Schema* object : objects) {
      for (const std::string& name : object->*list) {
        budget.Spend(20 + name.size());
        if (seen.insert(name).second) names.push_back(name);
      }
    }
  }
  return names;
}

// Names of properties that are not declared, and whose values must meet the same schemas.
struct KindOfName {
  Automaton names;
  Schemas value;
  bool matches_pattern = false;  // Of the object at hand.
};

// A name on which dialects disagree is on neither side.
std::vector<KindOfName> Split(const std::vector<KindOfName>& kinds, const PatternProperty& pattern,
                              Budget& budget) {
  std::vector<KindOfName> parts;
  for (const KindOfName& kind : kinds) {
    parts.push_back({Intersection(kind.names, *pattern.surely, budget), kind.value, true});
    parts.back().value.push_back(pattern.value);
    parts.push_back(
        {Difference(kind.names, *pattern.possibly, budget), kind.value, kind.matches_pattern});
  }
  std::erase_if(parts, [](const KindOfName& part) { return part.names.empty(); });
  return parts;
}

absl::StatusOr<std::vector<KindOfName>> KindsOfName(const Schemas& objects,
                                                    const std::vector<std::string>& declared,
                                                    Budget& budget) {
  std::vector<std::u32string> taken;
  taken.reserve(declared.size());
  for (const std::string& name : declared) taken.push_back(CodePoints(name));
  std::vector<KindOfName> kinds = {
      {Difference(AnyText(budget), OneOf(std::move(taken), budget), budget)}};
  for (const Schema* object : objects) {
    for (const PatternProperty& pattern : object->pattern_properties) {
      kinds = Split(kinds, pattern, budget);
      if (kinds.size() <= kMaxKindsOfName) continue;
      return InvalidArgument(object->Path(), "/patternProperties: the patterns divide names into ",
                             "more kinds than the limit of ", kMaxKindsOfName);
    }
    for (KindOfName& kind : kinds) {
      if (!std::exchange(kind.matches_pattern, false) && object->other_properties != nullptr) {
        kind.value.push_back(object->other_properties);
      }
    }
  }
  return kinds;
}

bool IsClosed(const Schema* object) {
  return object->pattern_properties.empty() && object->other_properties != nullptr &&
         object->other_properties->scalars.types == 0;
}

}  // namespace

JsonCompiler::JsonCompiler(Grammar& grammar)
    : grammar_(grammar),
      budget_(grammar.budget()),
      shapes_(budget_),
      lexemes_(grammar),
      syntax_(grammar, lexemes_) {}

absl::StatusOr<const Value*> JsonCompiler::Compile(std::string_view text, bool object_only) {
  ASSIGN_OR_RETURN(const Schema* root, ReadSchema(text, store_, budget_));
  return Compile(root, object_only);
}

absl::StatusOr<const Value*> JsonCompiler::Compile(const Schema* root, bool object_only) {
  ASSIGN_OR_RETURN(const Value* value,
                   ValueOf(object_only ? Schemas{root, &any_object_} : Schemas{root}));
  for (; !unbuilt_.empty(); unbuilt_.pop_front()) {
    const auto& [container, body] = unbuilt_.front();
    RETURN_IF_ERROR(Build(container, body));
    const Schema* source = container.second.empty() ? root : container.second[0];
    if (budget_.exhausted()) return WithContext(budget_.Check(), source->Path());
  }
  grammar_.Settle();
  if (IsPossible(*value)) return value;
  const Value* culprit = Culprit(value, kMaxAnswerDepth);
  return InvalidArgument(
      culprit->source->Path(), ": no ", object_only && culprit == value ? "object" : "value",
      " meets this schema",
      culprit->containers.empty() ? "" : Cat(" within the limit of ", kMaxAnswerDepth, " levels"));
}

absl::StatusOr<const Value*> JsonCompiler::ValueOf(const Schemas& schemas) {
  budget_.Spend(20 + schemas.size());
  if (const auto found = values_.find(schemas); found != values_.end()) return &found->second;
  ASSIGN_OR_RETURN(const std::vector<Shape> shapes, shapes_.ShapesOf(schemas));
  Value value = {.source = schemas.empty() ? nullptr : schemas[0]};
  for (const Shape& shape : shapes) {
    for (const Lexeme* scalar : lexemes_.Scalars(shape.scalars)) value.scalars.push_back(scalar);
    for (const Type type : {kArrayType, kObjectType}) {
      if (shape.scalars.types & type) value.containers.push_back(BodyOf({type, shape.containers}));
    }
  }
  if (value.source && budget_.exhausted())
    return WithContext(budget_.Check(), value.source->Path());
  return &(values_[schemas] = std::move(value));
}

NodeId JsonCompiler::BodyOf(const Container& container) {
  const auto [entry, is_new] = bodies_.try_emplace(container);
  if (is_new) {
    entry->second = grammar_.Fork();
    unbuilt_.emplace_back(*entry);
  }
  return entry->second;
}

absl::Status JsonCompiler::Build(const Container& container, NodeId body) {
  if (container.first == kArrayType) {
    ASSIGN_OR_RETURN(const ArrayLayout array, LayOutArray(container.second));
    grammar_.AddOption(body, syntax_.Body(array));
    for (int i = 0; i < array.count.min && i <= std::ssize(array.prefix); ++i) {
      const Value* item = i < std::ssize(array.prefix) ? array.prefix[i] : array.other;
      if (item != nullptr) needed_.emplace(body, item);
    }
  } else {
    ASSIGN_OR_RETURN(const ObjectLayout object, LayOutObject(container.second));
    grammar_.AddOption(body, syntax_.Body(object));
    for (const Member& member : object.declared) {
      if (member.required) needed_.emplace(body, member.value);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<ArrayLayout> JsonCompiler::LayOutArray(const Schemas& schemas) {
  ArrayLayout layout;
  size_t prefix_size = 0;
  const Schema* unique = nullptr;
  for (const Schema* array : schemas) {
    layout.count = layout.count & array->item_count;
    prefix_size = std::max(prefix_size, array->prefix_items.size());
    if (array->unique_items) unique = array;
    if (array->contains) return InvalidArgument(array->Path(), "/contains: not supported");
  }
  const Schemas others = SchemasOfItem(schemas, prefix_size);
  if (unique != nullptr && layout.count.max > 1) {
    if (prefix_size > 0) {
      return InvalidArgument(unique->Path(), "/uniqueItems: not supported with prefixItems");
    }
    ASSIGN_OR_RETURN(layout.distinct, DistinctItems(others, *unique));
    return layout;
  }
  for (size_t i = 0; i < prefix_size && budget_.Spend(schemas.size()); ++i) {
    ASSIGN_OR_RETURN(layout.prefix.emplace_back(), ValueOf(SchemasOfItem(schemas, i)));
  }
  ASSIGN_OR_RETURN(layout.other, ValueOf(others));
  return layout;
}

absl::StatusOr<std::vector<const Lexeme*>> JsonCompiler::DistinctItems(const Schemas& items,
                                                                       const Schema& unique) {
  const auto refusal = [&] {
    return InvalidArgument(unique.Path(), "/uniqueItems: supported only for an enum of up to ",
                           kMaxDistinctItems, " scalars; remove it, and drop repeats afterward");
  };
  ASSIGN_OR_RETURN(const std::vector<Shape> shapes, shapes_.ShapesOf(items));
  std::vector<const Lexeme*> distinct;
  std::set<Number> numbers;
  const auto add = [&](const Lexeme* item) {
    if (distinct.size() > kMaxDistinctItems || item == nullptr) return;
    if (std::ranges::count(distinct, item) == 0) distinct.push_back(item);
  };
  for (const auto& [rules, containers] : shapes) {
    if (rules.types & (kArrayType | kObjectType)) return refusal();
    const uint8_t words = rules.types & (kNullType | kFalseType | kTrueType);
    std::ranges::for_each(lexemes_.Scalars({.types = words}), add);
    if (rules.types & kStringType) {
      if (!rules.strings.listed) return refusal();
      for (const std::string& text : *rules.strings.listed) {
        if (rules.strings.Allow(text, budget_)) add(lexemes_.Name(text));
      }
    }
    if (rules.types & kIntegerType) {
      if (!rules.numbers.listed) return refusal();
      for (const Number number : *rules.numbers.listed) {
        const NumberRules only = {rules.numbers.min, rules.numbers.max, rules.numbers.divisors,
                                  std::set{number}};
        const Lexeme* item = lexemes_.Numbers(only, (rules.types & kFractionType) == 0);
        if (item != nullptr && numbers.insert(number).second) add(item);
        if (budget_.exhausted()) break;
      }
    }
    if (distinct.size() > kMaxDistinctItems) return refusal();
  }
  return distinct;
}

absl::StatusOr<ObjectLayout> JsonCompiler::LayOutObject(const Schemas& schemas) {
  const std::vector<std::string> declared = DeclaredNames(schemas, budget_);
  if (declared.size() > kMaxProperties) {
    return InvalidArgument(schemas[0]->Path(), ": ", declared.size(),
                           " properties, and the limit is ", kMaxProperties);
  }
  std::set<std::string_view> required;
  Schemas name_schemas;
  Counts count;
  for (const Schema* object : schemas) {
    required.insert(object->required.begin(), object->required.end());
    if (object->property_names != nullptr) name_schemas.push_back(object->property_names);
    count = count & object->property_count;
  }
  for (const Schema* object : schemas) {
    // It would take knowing that the names which a model makes up differ.
    if (object->property_count.min <= std::max<int64_t>(1, required.size())) continue;
    return InvalidArgument(object->Path(), "/minProperties: supported only up to 1, or up to the ",
                           "number of required properties");
  }
  ASSIGN_OR_RETURN(std::vector<Shape> names, shapes_.ShapesOf(name_schemas));
  std::erase_if(names, [](const Shape& shape) { return (shape.scalars.types & kStringType) == 0; });

  ObjectLayout layout = {.may_be_empty = count.min == 0, .max_count = count.max};
  for (const std::string& name : declared) {
    const auto allows = [&](const Shape& shape) {
      return shape.scalars.strings.Allow(name, budget_);
    };
    ASSIGN_OR_RETURN(const Value* value, ValueOf(SchemasOfProperty(schemas, name, budget_)));
    layout.declared.push_back({std::ranges::any_of(names, allows) ? lexemes_.Name(name) : nullptr,
                               value, required.contains(name)});
  }
  if (count.max > std::ssize(required) && std::ranges::none_of(schemas, IsClosed)) {
    RETURN_IF_ERROR(AddOtherMembers(schemas, declared, names, layout));
  }
  return layout;
}

absl::Status JsonCompiler::AddOtherMembers(const Schemas& schemas,
                                           const std::vector<std::string>& declared,
                                           const std::vector<Shape>& names, ObjectLayout& layout) {
  ASSIGN_OR_RETURN(const std::vector<KindOfName> kinds, KindsOfName(schemas, declared, budget_));
  for (const KindOfName& kind : kinds) {
    ASSIGN_OR_RETURN(const Value* value, ValueOf(kind.value));
    for (const Shape& name : names) {
      if (!budget_.Spend(kind.names.bytes() / 16)) break;
      layout.others.push_back({lexemes_.Strings(name.scalars.strings, kind.names), value});
    }
  }
  return absl::OkStatus();
}

bool JsonCompiler::IsPossible(const Value& value) const {
  return !value.scalars.empty() || std::ranges::any_of(value.containers, [&](NodeId body) {
    return grammar_.node(body).depth_needed < kMaxAnswerDepth;
  });
}

const Value* JsonCompiler::Culprit(const Value* value, int depth) const {
  if (depth == 0 || value->containers.size() != 1) return value;
  for (auto [entry, end] = needed_.equal_range(value->containers[0]); entry != end; ++entry) {
    if (!IsPossible(*entry->second)) return Culprit(entry->second, depth - 1);
  }
  return value;
}

}  // namespace reprise::constraint
