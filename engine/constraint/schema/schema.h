// A parsed JSON Schema: the keywords that constrain, in one form for all drafts.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "engine/constraint/automata/automaton.h"
#include "engine/constraint/automata/numerals.h"
#include "engine/constraint/count_range.h"

namespace reprise::constraint {

// The bits of a set of JSON types.
enum Type : uint8_t {
  kNullType = 1,
  kFalseType = 2,
  kTrueType = 4,
  kIntegerType = 8,
  kFractionType = 16,  // Numbers that are not integers. Never set without kIntegerType.
  kStringType = 32,
  kArrayType = 64,
  kObjectType = 128,
  kNumberTypes = kIntegerType | kFractionType,
  kAllTypes = 255,
};

// A `pattern` or a `format`. Validators disagree on some texts, which then count neither as a match
// nor as a mismatch.
class TextPattern {
 public:
  // `loose_pattern` is a regular expression of which every text that any validator accepts contains
  // a match.
  TextPattern(Automaton surely, std::string loose_pattern)
      : surely_(std::move(surely)), loose_pattern_(std::move(loose_pattern)) {}

  // The texts that every validator accepts.
  const Automaton& surely() const { return surely_; }
  // The texts that some validator may accept. Few schemas need it, so it is compiled on first use.
  const Automaton& Possibly(Budget& budget) const;

 private:
  Automaton surely_;
  std::string loose_pattern_;
  mutable std::optional<Automaton> possibly_;
};

using TextList = std::shared_ptr<const std::set<std::string>>;

struct StringRules {
  CountRange length;
  std::vector<const TextPattern*> patterns;
  TextList enum_values;  // From `enum` or `const`. Null if there is neither.
  // For negation: the string matches none of these patterns, and is in none of these lists.
  std::vector<const TextPattern*> excluded_patterns;
  std::vector<TextList> excluded_lists;

  // Whether `text`, which is UTF-8, meets all the rules.
  bool Allows(const std::string& text, Budget& budget) const;
  // Those of `texts` that meet the patterns and the exclusions.
  Automaton Filter(Automaton texts, Budget& budget) const;
  auto operator<=>(const StringRules&) const = default;
};

// What a schema asks of a value, apart from what is inside an array or an object.
struct ScalarRules {
  uint8_t types = kAllTypes;
  StringRules strings;
  NumberRules numbers;

  // Intersects with `other`. A type is removed if none of its enum values is left, or its bounds
  // cross.
  void Narrow(const ScalarRules& other, Budget& budget);
  int64_t CostToCopy() const;
};

struct Schema;

// Schemas that a value must all meet.
using Schemas = std::vector<const Schema*>;

// From anyOf, oneOf, `enum` or `const`.
struct Alternatives {
  std::vector<const Schema*> options;
  // For oneOf, where a value may meet only one option: an empty schema with the keyword's path.
  const Schema* one_of = nullptr;
};

// From `if`, `not` and the dependencies. `not: S` is a test of S whose `then` is NoValue().
struct Conditional {
  const Schema* test = nullptr;
  const Schema* then = nullptr;
  const Schema* otherwise = nullptr;
  const Schema* keyword = nullptr;  // An empty schema with the keyword's path, for messages.
};

// An entry of patternProperties. TextPattern explains the two automata.
struct PatternProperty {
  const Automaton* surely = nullptr;
  const Automaton* possibly = nullptr;
  const Schema* value = nullptr;
};

// A null schema allows anything. Schemas may refer to each other in cycles.
struct Schema {
  // The schema's path is that of `parent`, if there is one, followed by `path_suffix`.
  const Schema* parent = nullptr;
  std::string path_suffix;

  // A lenient reading left out a keyword. So no value is known to meet the original schema, and any
  // value may count as failing it.
  bool is_partial = false;
  bool nullable = false;  // If so, null meets it whatever else it says.

  Schemas all_of;  // Including the target of $ref.
  // Rules that some validators ignore, such as an integer format. An answer must meet them, but a
  // value that breaks only these does not count as failing the schema.
  Schemas ignorable;
  std::vector<Alternatives> any_of;
  std::vector<Conditional> conditionals;
  ScalarRules scalars;

  std::vector<const Schema*> prefix_items;
  const Schema* other_items = nullptr;  // For the items after the prefix.
  CountRange item_count;
  bool unique_items = false;
  const Schema* contains = nullptr;  // Some item meets it.

  std::vector<std::string> property_order;
  std::map<std::string, const Schema*> properties;
  std::vector<PatternProperty> pattern_properties;
  const Schema* other_properties = nullptr;  // additionalProperties
  const Schema* property_names = nullptr;
  std::vector<std::string> required;
  std::vector<std::string> required_anywhere;  // Those of `required` that keep no order.
  CountRange property_count;

  // A JSON pointer, such as "#/properties/name".
  std::string Path() const;
  // Whether the schema has any keyword for arrays or objects.
  bool DescribesContainers() const;
  void RequireAnywhere(const std::string& name);
};

// The schema `false`.
const Schema* NoValue();

}  // namespace reprise::constraint
