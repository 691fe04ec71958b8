// A JSON Schema once it is read: the keywords that constrain, in one form for all drafts.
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

// Bits.
enum Type : uint8_t {
  kNullType = 1,
  kFalseType = 2,
  kTrueType = 4,
  kIntegerType = 8,
  kFractionType = 16,  // Never without kIntegerType.
  kStringType = 32,
  kArrayType = 64,
  kObjectType = 128,
  kNumberTypes = kIntegerType | kFractionType,
  kAllTypes = 255,
};

// A pattern or a format. Validators disagree on some texts, and those count neither as a match nor
// as a mismatch.
class TextPattern {
 public:
  // No validator takes a text that lacks a match of `outline`.
  TextPattern(Automaton surely, std::string outline)
      : surely_(std::move(surely)), outline_(std::move(outline)) {}

  // What every validator takes.
  const Automaton& surely() const { return surely_; }
  // What some validator may take. Few schemas need it, so it is compiled when first asked for.
  const Automaton& Possibly(Budget& budget) const;

 private:
  Automaton surely_;
  std::string outline_;
  mutable std::optional<Automaton> possibly_;
};

using TextList = std::shared_ptr<const std::set<std::string>>;

struct StringRules {
  Counts length;
  std::vector<const TextPattern*> patterns;
  TextList listed;  // Null if any string will do.
  // The string matches none of these, and is in none of these lists.
  std::vector<const TextPattern*> excluded_patterns;
  std::vector<TextList> excluded_lists;

  // Whether `text`, which is UTF-8, meets them.
  bool Allow(const std::string& text, Budget& budget) const;
  // Those of `texts` that meet the patterns and the exclusions.
  Automaton Filter(Automaton texts, Budget& budget) const;
  auto operator<=>(const StringRules&) const = default;
};

// What a schema asks of a value, apart from what is inside an array or an object.
struct ScalarRules {
  uint8_t types = kAllTypes;
  StringRules strings;
  NumberRules numbers;

  // Adds the rules of `other`. A type goes if its listed values do, or if its bounds cross.
  void Narrow(const ScalarRules& other, Budget& budget);
  int64_t StepsToCopy() const;
};

struct Schema;

// A value must meet them all.
using Schemas = std::vector<const Schema*>;

struct Alternatives {
  std::vector<const Schema*> options;
  // For oneOf, where a value may meet only one option: an empty schema with the keyword's path.
  const Schema* one_of = nullptr;
};

// From `if`, `not` and the dependencies.
struct Conditional {
  const Schema* test = nullptr;
  const Schema* then = nullptr;
  const Schema* otherwise = nullptr;
  const Schema* keyword = nullptr;  // An empty schema with the keyword's path, for messages.
};

struct PatternProperty {
  const Automaton* surely = nullptr;
  const Automaton* possibly = nullptr;
  const Schema* value = nullptr;
};

// A null schema allows anything. Schemas may refer to each other in cycles.
struct Schema {
  // Where it is: its parent's path, if it has a parent, and then `steps`.
  const Schema* parent = nullptr;
  std::string steps;

  // A keyword was left out. So no value is known to meet the schema, and any may count as failing.
  bool is_partial = false;
  bool nullable = false;  // If so, null meets it whatever else it says.

  Schemas all_of;  // With the target of $ref.
  // What only some validators ask for. An answer must meet these, but a value that breaks nothing
  // else does not count as failing the schema.
  Schemas advised;
  std::vector<Alternatives> any_of;
  std::vector<Conditional> conditionals;
  ScalarRules scalars;

  std::vector<const Schema*> prefix_items;
  const Schema* other_items = nullptr;
  Counts item_count;
  bool unique_items = false;
  const Schema* contains = nullptr;  // Some item meets it.

  std::vector<std::string> property_order;
  std::map<std::string, const Schema*> properties;
  std::vector<PatternProperty> pattern_properties;
  const Schema* other_properties = nullptr;
  const Schema* property_names = nullptr;
  std::vector<std::string> required;
  std::vector<std::string> required_anywhere;  // Those of `required` that keep no order.
  Counts property_count;

  // A JSON pointer, such as "#/properties/name".
  std::string Path() const;
  bool DescribesContainers() const;
  void RequireAnywhere(const std::string& name);
};

// The schema `false`.
const Schema* NoValue();

}  // namespace reprise::constraint
