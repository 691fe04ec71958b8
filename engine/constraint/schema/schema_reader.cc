#include "engine/constraint/schema/schema_reader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/constraint/automata/formats.h"
#include "engine/constraint/automata/regex.h"
#include "engine/constraint/schema/enum_values.h"
#include "engine/constraint/schema/misplaced_schema.h"
#include "engine/constraint/schema/references.h"

namespace reprise::constraint {
namespace {

using Kind = JsonValue::Kind;

constexpr int kStepsPerSchema = 400;
constexpr int kStepsPerByte = 5;
constexpr int64_t kCheapAutomatonSteps = 1'000'000;
constexpr Number kInfinity = std::numeric_limits<Number>::infinity();

// The only keywords of any draft that constrain and that Reader does not read. To JSON Schema, any
// other keyword is an annotation.
constexpr std::array kRefusedKeywords = {"$dynamicRef", "$recursiveRef", "disallow", "divisibleBy",
                                         "extends"};
// Keywords that apply other schemas to the same value, and so change what unevaluatedItems and
// unevaluatedProperties cover.
constexpr std::array kApplicators = {"$ref", "allOf", "anyOf", "dependencies", "dependentSchemas",
                                     "if",   "oneOf"};

constexpr std::pair<std::string_view, int> kTypeNames[] = {
    {"null", kNullType},       {"boolean", kFalseType | kTrueType},
    {"integer", kIntegerType}, {"number", kNumberTypes},
    {"string", kStringType},   {"array", kArrayType},
    {"object", kObjectType}};

// The cost of one pass over a schema in a lenient reading, which stores each schema's path and
// makes another pass for each keyword that it leaves out.
int64_t CostToRead(const JsonValue& schema) {
  int64_t steps = kStepsPerSchema;
  for (const JsonValue& keyword : schema.children) steps += 10 + 20 * keyword.children.size();
  return steps;
}

// Reads one schema at a time from a queue, so that no chain of references can deepen the stack.
// After an error it reads on to the end of that schema.
class Reader {
 public:
  Reader(const JsonValue& root, Leniency* leniency, SchemaStore& store, Budget& budget)
      : root_(root),
        leniency_(leniency),
        store_(store),
        budget_(budget),
        references_(root, budget) {}

  absl::StatusOr<const Schema*> ReadAll() {
    const Schema* root = Enqueue(root_, nullptr, "#");
    for (; !queue_.empty(); queue_.pop_front()) {
      std::tie(json_, schema_) = queue_.front();
      keywords_.emplace(*json_, *schema_, leniency_);
      do {
        *schema_ = {.parent = schema_->parent, .path_suffix = schema_->path_suffix};
        if (leniency_ != nullptr) budget_.Spend(CostToRead(*json_));
        Read(*schema_);
      } while (!budget_.exhausted() && keywords_->LeaveOutFailed());
      if (budget_.exhausted()) Fail("", budget_.Check().message());
      RETURN_IF_ERROR(keywords_->status());
      schema_->is_partial = keywords_->is_partial();
    }
    return root;
  }

 private:
  void Read(Schema& schema) {
    if (json_->is_repeated) return Fail("", "this key comes twice");
    if (json_->kind == Kind::kBoolean) {
      schema.scalars.types = json_->boolean ? kAllTypes : 0;
      return;
    }
    if (json_->kind != Kind::kObject) {
      return Fail("", "expected a schema, which is an object or a boolean, found ",
                  NameOf(json_->kind));
    }
    if (const std::optional<MisplacedSchema> misplaced =
            json_ == &root_ ? FindMisplacedSchema(root_) : std::nullopt;
        misplaced && Find(misplaced->key)) {
      Fail(misplaced->key, misplaced->advice);
    }
    for (const char* keyword : kRefusedKeywords) {
      if (Find(keyword)) Fail(keyword, "this keyword is not supported");
    }
    const JsonValue* nullable = json_->Find("nullable");
    schema.nullable = nullable != nullptr && nullable->boolean;
    const JsonValue* ref = Find("$ref", Kind::kString);
    if (ref != nullptr) ReadReference(*ref, schema);
    ReadOwnKeywords(ref && references_.ref_hides_siblings() ? NewIgnorablePart(schema) : schema);
  }

  void ReadReference(const JsonValue& ref, Schema& schema) {
    const absl::StatusOr<const JsonValue*> target = references_.Target(ref);
    if (!target.ok()) return Fail("$ref", target.status().message());
    const auto known = known_.find(*target);
    schema.all_of = {known != known_.end()
                         ? known->second
                         : Enqueue(**target, nullptr, Excerpt(references_.PathOf(**target), 400))};
  }

  void ReadOwnKeywords(Schema& schema) {
    ReadTypes(schema.scalars);
    ReadCombinations(schema);
    ReadConditionals(schema);
    ReadStringRules(schema.scalars.strings);
    ReadNumberRules(schema.scalars.numbers);
    ReadFormat(schema);
    ReadArrayRules(schema);
    ReadObjectRules(schema);
  }

  void ReadTypes(ScalarRules& rules) {
    const JsonValue* type = Find("type");
    if (type == nullptr) return;
    rules.types = 0;
    for (const JsonValue& name :
         type->kind == Kind::kArray ? std::span(type->children) : std::span(type, 1)) {
      rules.types |= TypeNamed(name);
    }
  }

  int TypeNamed(const JsonValue& name) {
    for (const auto& [known, types] : kTypeNames) {
      if (name.string == known) return types;
    }
    Fail("type", "expected null, boolean, integer, number, string, array or object, found ",
         name.kind == Kind::kString ? Cat("\"", Excerpt(name.string), "\"")
                                    : Cat(NameOf(name.kind)));
    return 0;
  }

  void ReadCombinations(Schema& schema) {
    std::ranges::copy(Subschemas("allOf"), std::back_inserter(schema.all_of));
    if (Find("anyOf")) schema.any_of.push_back({Subschemas("anyOf")});
    if (Find("oneOf")) {
      const Schema* one_of = keywords_->KeepsOneOfExclusive() ? &NewPart("oneOf") : nullptr;
      schema.any_of.push_back({Subschemas("oneOf"), one_of});
    }
    if (const JsonValue* list = Find("enum", Kind::kArray))
      ReadEnum(list->children, "enum", schema);
    if (const JsonValue* value = Find("const")) ReadEnum({value, 1}, "const", schema);
    // Pydantic leaves a tag that has a default out of `required`, but cannot parse the union
    // without the tag.
    const JsonValue* discriminator = Find("discriminator");
    const JsonValue* tag = discriminator ? discriminator->Find("propertyName") : nullptr;
    if (tag && tag->kind == Kind::kString) NewIgnorablePart(schema).required = {tag->string};
  }

  void ReadEnum(std::span<const JsonValue> values, const char* keyword, Schema& schema) {
    absl::StatusOr<Alternatives> alternatives =
        EnumAsAlternatives(values, [&]() -> Schema& { return NewPart(keyword); }, budget_);
    if (!alternatives.ok()) return Fail(keyword, alternatives.status().message());
    // Tools often put an `enum` on an array instead of on its items. In an optional property that
    // compiles, so no trial would find it, but the model could never write the property.
    const int types = schema.scalars.types | (schema_->nullable ? kNullType : 0);
    const auto has_type = [&](const Schema* option) {
      return (option->scalars.types & types) != 0;
    };
    if (leniency_ != nullptr && std::ranges::none_of(alternatives->options, has_type)) {
      return Fail(keyword, "lists no value of the schema's type");
    }
    schema.any_of.push_back(*std::move(alternatives));
  }

  void ReadConditionals(Schema& schema) {
    if (const JsonValue* negated = Find("not")) {
      schema.conditionals.push_back({Subschema("not"), NoValue(), nullptr, &NewPart("not")});
      // Zod writes {"not": {}} for a type that has no value.
      if (negated->kind == Kind::kObject && negated->children.empty()) schema.scalars.types = 0;
    }
    if ((json_->Find("then") || json_->Find("else")) && Find("if")) {
      schema.conditionals.push_back(
          {Subschema("if"), Subschema("then"), Subschema("else"), &NewPart("if")});
    }
    for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      for (const JsonValue& dependency : Children(keyword, Kind::kObject)) {
        Schema& test = NewPart(keyword);
        test.scalars.types = kObjectType;
        test.RequireAnywhere(dependency.key);
        schema.conditionals.push_back(
            {&test, Dependents(keyword, dependency), nullptr, &NewPart(keyword)});
      }
    }
  }

  const Schema* Dependents(const char* keyword, const JsonValue& dependency) {
    if (dependency.kind != Kind::kArray || dependency.is_repeated)
      return Child(keyword, dependency);
    Schema& dependents = NewPart(keyword);
    for (const std::string& name : Names(keyword, dependency.children)) {
      dependents.RequireAnywhere(name);
    }
    return &dependents;
  }

  void ReadStringRules(StringRules& rules) {
    rules.length = ReadCounts("minLength", "maxLength");
    const JsonValue* source = Find("pattern", Kind::kString);
    const TextPattern* pattern = source ? Pattern(source->string, "pattern") : nullptr;
    if (pattern != nullptr) rules.patterns.push_back(pattern);
  }

  // Compiles `source`, once for all its uses. Returns null after recording an error.
  const TextPattern* Pattern(const std::string& source, const char* keyword) {
    if (const auto known = store_.patterns.find(source); known != store_.patterns.end()) {
      return &known->second;
    }
    absl::StatusOr<Automaton> texts = MakeAutomaton(Cat("pattern ", source), [&](Budget& budget) {
      return TextsContaining(source, Match::kSurely, budget);
    });
    if (texts.ok())
      return &store_.patterns.try_emplace(source, *std::move(texts), source).first->second;
    Fail(keyword, "in \"", Excerpt(source), "\", ", texts.status().message());
    return nullptr;
  }

  bool WantsCheapAutomata() const {
    return leniency_ != nullptr && leniency_->effort >= Leniency::Effort::kCheapAutomata;
  }

  // Calls `make`. From Effort::kCheapAutomata on it gets a small budget, and is not called again
  // for a `name` that has exhausted one.
  absl::StatusOr<Automaton> MakeAutomaton(
      const std::string& name, absl::FunctionRef<absl::StatusOr<Automaton>(Budget&)> make) {
    if (!WantsCheapAutomata()) return make(budget_);
    if (costly_.contains(name)) return InvalidArgument("it takes too many steps");
    const int64_t steps = std::min(kCheapAutomatonSteps, budget_.left() / 4);
    Budget budget(steps);
    absl::StatusOr<Automaton> automaton = make(budget);
    budget_.Spend(steps - budget.left());
    if (budget.exhausted()) costly_.insert(name);
    RETURN_IF_ERROR(budget.Check());
    return automaton;
  }

  void ReadFormat(Schema& schema) {
    const JsonValue* json = json_->Find("format");
    if (json == nullptr) return;
    const std::string& name = json->string;
    const std::optional<Format> format = FindStringFormat(name);
    const std::optional<NumberRules> bounds = FindIntegerFormat(name);
    const bool is_annotation =
        json->kind == Kind::kString && !json->is_repeated && !format && !bounds;
    if (is_annotation || Find("format", Kind::kString) == nullptr) return;
    if (bounds) {
      NewIgnorablePart(schema).scalars.numbers = *bounds;
      return;
    }
    if (!store_.formats.contains(name)) {
      Automaton texts = TextsMatching(format->pattern, budget_);
      if (budget_.exhausted()) return;
      store_.formats.try_emplace(name, std::move(texts), format->loose_pattern);
    }
    schema.scalars.strings.patterns.push_back(&store_.formats.at(name));
    if (format->length != CountRange())
      NewIgnorablePart(schema).scalars.strings.length = format->length;
  }

  void ReadNumberRules(NumberRules& rules) {
    rules.min = ReadBound("minimum", "exclusiveMinimum", kInfinity);
    rules.max = ReadBound("maximum", "exclusiveMaximum", -kInfinity);
    const JsonValue* json = Find("multipleOf", Kind::kNumber);
    if (json == nullptr) return;
    const Number divisor = json->number;
    if (!IsSupportedDivisor(divisor)) {
      return Fail("multipleOf", "expected a number above 0 and up to 10^9, with up to 9 digits ",
                  "and ", kMaxDivisorDecimals, " decimal places, found ",
                  static_cast<double>(divisor));
    }
    rules.divisors.insert(divisor);
    if (!WantsCheapAutomata() || cheap_divisors_.contains(divisor)) return;
    const absl::Status status =
        MakeAutomaton(Cat(static_cast<double>(divisor)), [&](Budget& budget) {
          return Numerals({.divisors = {divisor}}, /*integers_only=*/true, budget);
        }).status();
    if (!status.ok()) return Fail("multipleOf", status.message());
    cheap_divisors_.insert(divisor);
  }

  // The tighter of two keywords, as an inclusive bound. `inward` is the infinity on the allowed
  // side.
  Number ReadBound(const char* inclusive, const char* exclusive, Number inward) {
    const JsonValue* closed = Find(inclusive, Kind::kNumber);
    const Number bound = closed ? closed->number : -inward;
    // In draft 4, the exclusive keyword is a boolean that makes the other bound exclusive.
    if (const JsonValue* flag = Find(exclusive); flag && flag->kind == Kind::kBoolean) {
      return closed && flag->boolean ? std::nextafter(bound, inward) : bound;
    }
    const JsonValue* open = Find(exclusive, Kind::kNumber);
    if (open == nullptr) return bound;
    const Number next = std::nextafter(open->number, inward);
    return inward > 0 ? std::max(bound, next) : std::min(bound, next);
  }

  void ReadArrayRules(Schema& schema) {
    // Before 2020-12, a list of `items` meant prefixItems.
    const bool is_old_tuple = Find("items") && Find("items")->kind == Kind::kArray;
    if (is_old_tuple && Find("prefixItems")) Fail("items", "expected one schema after prefixItems");
    schema.prefix_items = Subschemas(is_old_tuple ? "items" : "prefixItems");
    schema.other_items = Subschema(is_old_tuple ? "additionalItems" : "items");
    schema.item_count = ReadCounts("minItems", "maxItems");
    const JsonValue* unique = Find("uniqueItems", Kind::kBoolean);
    schema.unique_items = unique != nullptr && unique->boolean;
    if (json_->Find("contains")) {
      const CountRange count = ReadCounts("minContains", "maxContains");
      if (count.min > 1) Fail("minContains", "only 0 and 1 are supported");
      if (count.max != CountRange::kUnbounded) Fail("maxContains", "this keyword is not supported");
      const JsonValue* least = json_->Find("minContains");
      const bool asks_for_none = least && least->kind == Kind::kNumber && least->number == 0;
      if (!asks_for_none) schema.contains = Subschema("contains");
    }
    if (schema.other_items == nullptr) schema.other_items = Unevaluated("unevaluatedItems");
  }

  void ReadObjectRules(Schema& schema) {
    for (const JsonValue& property : Children("properties", Kind::kObject)) {
      schema.property_order.push_back(property.key);
      schema.properties[property.key] = Child("properties", property);
    }
    for (const JsonValue& property : Children("patternProperties", Kind::kObject)) {
      const TextPattern* names = Pattern(property.key, "patternProperties");
      if (names == nullptr) break;
      schema.pattern_properties.push_back(
          {&names->surely(), &names->Possibly(budget_), Child("patternProperties", property)});
    }
    schema.required = Names("required", Children("required", Kind::kArray));
    // Only `properties` gives names an order, and not in a subschema that merely tests or adds to
    // an object.
    const std::string& suffix = schema_->path_suffix;
    const bool is_conditional = suffix == "/if" || suffix == "/then" || suffix == "/else" ||
                                suffix.starts_with("/dependen");
    for (const std::string& name : schema.required) {
      if (is_conditional || !schema.properties.contains(name)) {
        schema.required_anywhere.push_back(name);
      }
    }
    schema.other_properties = Subschema("additionalProperties");
    schema.property_names = Subschema("propertyNames");
    schema.property_count = ReadCounts("minProperties", "maxProperties");
    if (!schema.other_properties) schema.other_properties = Unevaluated("unevaluatedProperties");
  }

  // Reads unevaluatedItems or unevaluatedProperties. They are supported only where no other schema
  // applies to the value, and then mean the same as `items` and additionalProperties.
  const Schema* Unevaluated(const char* keyword) {
    const JsonValue* json = Find(keyword);
    if (json == nullptr || json->boolean) return nullptr;
    const auto is_present = [&](const char* other) { return json_->Find(other) != nullptr; };
    if (keywords_->is_partial() || is_present("contains") ||
        std::ranges::any_of(kApplicators, is_present)) {
      Fail(keyword, "not supported beside $ref, allOf, anyOf, oneOf, if, contains or dependent ",
           "schemas; list the parts in one schema");
    }
    return Subschema(keyword);
  }

  std::vector<std::string> Names(const char* keyword, std::span<const JsonValue> values) {
    std::vector<std::string> names;
    for (const JsonValue& name : values) {
      if (name.kind != Kind::kString) Fail(keyword, "expected names, found ", NameOf(name.kind));
      names.push_back(name.string);
    }
    return names;
  }

  CountRange ReadCounts(const char* min, const char* max) {
    const auto read = [&](const char* keyword, int32_t otherwise) -> int32_t {
      const JsonValue* json = Find(keyword, Kind::kNumber);
      if (json == nullptr) return otherwise;
      if (json->number < 0 || json->number != std::floor(json->number)) {
        Fail(keyword, "expected a whole number from 0 up, found ",
             static_cast<double>(json->number));
      }
      return std::clamp<Number>(json->number, 0, CountRange::kUnbounded);
    };
    return {read(min, 0), read(max, CountRange::kUnbounded)};
  }

  // The next lookups take a keyword of the current schema, and return null or nothing if it is
  // absent.
  const JsonValue* Find(std::string_view keyword) { return keywords_->Find(keyword); }
  const JsonValue* Find(const char* keyword, Kind kind) { return keywords_->Find(keyword, kind); }
  std::span<const JsonValue> Children(const char* keyword, Kind kind) {
    return keywords_->Children(keyword, kind);
  }

  const Schema* Subschema(const char* keyword) {
    const JsonValue* json = Find(keyword);
    return json ? Enqueue(*json, schema_, PathSegment(keyword)) : nullptr;
  }

  Schemas Subschemas(const char* keyword) {
    Schemas schemas;
    for (const JsonValue& json : Children(keyword, Kind::kArray)) {
      schemas.push_back(Child(keyword, json));
    }
    return schemas;
  }

  const Schema* Child(const char* keyword, const JsonValue& json) {
    return Enqueue(json, schema_, PathSegment(keyword) + PathSegment(json.key));
  }

  const Schema* Enqueue(const JsonValue& json, const Schema* parent, std::string path_suffix) {
    Schema*& schema = known_[&json];
    if (schema == nullptr) {
      schema = &NewSchema(parent, std::move(path_suffix));
      queue_.emplace_back(&json, schema);
    }
    return schema;
  }

  // An empty schema with the path of `keyword`, to be filled in with what that keyword means.
  Schema& NewPart(const char* keyword) { return NewSchema(schema_, PathSegment(keyword)); }

  Schema& NewIgnorablePart(Schema& schema) {
    Schema& part = NewSchema(schema_, "");
    schema.ignorable.push_back(&part);
    return part;
  }

  Schema& NewSchema(const Schema* parent, std::string path_suffix) {
    budget_.Spend(kStepsPerSchema);
    return store_.schemas.emplace_back(
        Schema{.parent = parent, .path_suffix = std::move(path_suffix)});
  }

  template <typename... Pieces>
  void Fail(std::string_view keyword, const Pieces&... pieces) {
    keywords_->Fail(keyword, pieces...);
  }

  const JsonValue& root_;
  Leniency* leniency_;  // Null for a strict reading.
  SchemaStore& store_;
  Budget& budget_;
  References references_;
  absl::flat_hash_map<const JsonValue*, Schema*> known_;
  std::deque<std::pair<const JsonValue*, Schema*>> queue_;
  std::set<std::string> costly_;  // The names of the automata that took too many steps.
  std::set<Number> cheap_divisors_;

  // The current schema.
  const JsonValue* json_ = nullptr;
  Schema* schema_ = nullptr;
  std::optional<KeywordReader> keywords_;
};

}  // namespace

absl::StatusOr<const Schema*> ReadSchema(std::string_view text, SchemaStore& store,
                                         Budget& budget) {
  ASSIGN_OR_RETURN(const JsonValue json, ParseSchemaText(text));
  budget.Spend(kStepsPerByte * text.size());
  return Reader(json, nullptr, store, budget).ReadAll();
}

absl::StatusOr<const Schema*> ReadSchema(const JsonValue& json, Leniency& leniency,
                                         SchemaStore& store, Budget& budget) {
  return Reader(json, &leniency, store, budget).ReadAll();
}

}  // namespace reprise::constraint
