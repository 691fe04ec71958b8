#include "engine/constraint/schema/lenient_reader.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "engine/base/status.h"
#include "engine/constraint/grammar.h"
#include "engine/constraint/schema/json_compiler.h"

namespace reprise::constraint {
namespace {

using Effort = Leniency::Effort;
using Kind = JsonValue::Kind;

constexpr int kStepsPerByte = 10;
constexpr int kStepsPerTrial = 10'000;

// In the order in which they are suspected, when a refusal names a schema and no keyword.
constexpr std::array kSuspects = {"not",
                                  "if",
                                  "dependencies",
                                  "dependentRequired",
                                  "dependentSchemas",
                                  "contains",
                                  "uniqueItems",
                                  "multipleOf",
                                  "pattern",
                                  "format",
                                  "patternProperties",
                                  "propertyNames",
                                  "const",
                                  "enum",
                                  "exclusiveMinimum",
                                  "exclusiveMaximum",
                                  "minimum",
                                  "maximum",
                                  "minLength",
                                  "maxLength",
                                  "minItems",
                                  "maxItems",
                                  "minProperties",
                                  "maxProperties",
                                  "oneOf",
                                  "anyOf",
                                  "allOf",
                                  "$ref",
                                  "unevaluatedProperties",
                                  "additionalProperties",
                                  "discriminator",
                                  "required",
                                  "prefixItems",
                                  "items",
                                  "properties",
                                  "type"};
// A refusal that names one of these is about the keyword, and not about the schema under it.
constexpr std::array kConditionalKeywords = {"not", "if"};

struct Culprit {
  std::string path;
  bool is_named = false;  // By the refusal. Otherwise it is a guess.
};

// What to leave out next, given a refusal that starts with a path. A name in the path may hold
// ": " too, so every place where the path might end is tried.
std::optional<Culprit> FindCulprit(std::string_view message, const Leniency& leniency) {
  const auto is_read = [&](const std::string& schema, const std::string& keyword) {
    const auto json = leniency.schemas.find(schema);
    if (json == leniency.schemas.end() || json->second->Find(keyword) == nullptr) return false;
    const std::string path = Cat(schema, "/", keyword);
    return keyword == "oneOf" && leniency.omitted.count(path) < 2
               ? json->second->Find(keyword)->kind == Kind::kArray
               : !leniency.unchecked.contains(path) && !leniency.omitted.contains(path);
  };
  bool is_named = true;
  for (size_t end = message.size(); end > 0; --end) {
    const std::string_view rest = message.substr(end);
    if (!rest.starts_with(": ") && !rest.starts_with('/')) continue;
    const std::string path(message.substr(0, end));
    const size_t slash = std::min(path.rfind('/'), path.size() - 1);
    const std::string keyword = path.substr(slash + 1);
    const bool is_schema = leniency.schemas.contains(path);
    if ((!is_schema || std::ranges::count(kConditionalKeywords, keyword) > 0) &&
        is_read(path.substr(0, slash), keyword) && keyword != "properties") {
      return Culprit{path, is_named};
    }
    if (!is_schema) continue;
    for (const char* suspect : kSuspects) {
      if (is_read(path, suspect)) return Culprit{Cat(path, "/", suspect)};
    }
    is_named = false;
  }
  return std::nullopt;
}

absl::Status CheckIsOfObjects(const JsonValue& root) {
  if (root.kind != Kind::kObject && root.kind != Kind::kBoolean) {
    return InvalidArgument("#: expected a schema, which is an object or a boolean, found ",
                           NameOf(root.kind));
  }
  const JsonValue* type = root.Find("type");
  constexpr std::array kOtherTypes = {"array", "boolean", "integer", "null", "number", "string"};
  if (type != nullptr && std::ranges::count(kOtherTypes, type->string) > 0) {
    return InvalidArgument("#: no object meets this schema, whose type is ", type->string,
                           "; make it a property of an object");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LenientReader::Reading> LenientReader::Read(std::string_view text, int64_t steps) {
  ASSIGN_OR_RETURN(const JsonValue json, ParseSchemaText(text));
  RETURN_IF_ERROR(CheckIsOfObjects(json));
  bool ran_out = false;
  // A trial leaves steps for the schemas and the trials that come after it.
  const auto attempt = [&](Leniency& leniency) {
    const int64_t allowed = std::min(steps / 4 * 3, trials_.left() / 3);
    Budget budget(allowed);
    budget.Spend(kStepsPerTrial + kStepsPerByte * text.size());
    absl::StatusOr<const Schema*> schema = Try(json, leniency, budget);
    ran_out = budget.exhausted();
    gave_up_ |= ran_out && may_give_up_;
    trials_.Spend(allowed - std::max<int64_t>(budget.left(), 0));
    return schema;
  };

  Leniency leniency;
  std::vector<std::string> guesses;
  absl::StatusOr<const Schema*> schema = attempt(leniency);
  for (; !schema.ok(); schema = attempt(leniency)) {
    if (gave_up_) return schema.status();
    const std::optional<Culprit> culprit = FindCulprit(Cat(schema.status().message()), leniency);
    // Steps may run out anywhere, so only a keyword that was at work is blamed for that.
    const bool is_blamed = culprit && (!ran_out || culprit->is_named);
    if (is_blamed) leniency.omitted.insert(culprit->path);
    if (is_blamed && (ran_out || !culprit->is_named)) guesses.push_back(culprit->path);
    if (is_blamed && !ran_out) continue;
    if (leniency.effort == Effort::kOutline) {
      return Reading{&store_.schemas.emplace_back(Schema{.steps = "#"}), {"#"}};
    }
    leniency.effort = static_cast<Effort>(static_cast<int>(leniency.effort) + 1);
  }
  // The last guess was right, and those before it may have been wrong.
  for (size_t i = 0; i + 1 < guesses.size() && !ran_out; ++i) {
    Leniency stricter = {leniency.effort, leniency.omitted};
    stricter.omitted.erase(stricter.omitted.find(guesses[i]));
    if (absl::StatusOr<const Schema*> other = attempt(stricter); other.ok()) {
      schema = std::move(other);
      leniency = std::move(stricter);
    }
  }
  return Reading{*schema, {leniency.unchecked.begin(), leniency.unchecked.end()}};
}

absl::StatusOr<const Schema*> LenientReader::Try(const JsonValue& json, Leniency& leniency,
                                                 Budget& budget) {
  leniency.unchecked.clear();
  leniency.schemas.clear();
  RETURN_IF_ERROR(budget.Check());
  const size_t kept = store_.schemas.size();
  absl::StatusOr<const Schema*> schema = ReadSchema(json, leniency, store_, budget);
  if (schema.ok()) {
    Grammar grammar;
    grammar.budget() = budget;
    const absl::Status status =
        JsonCompiler(grammar).Compile(*schema, /*object_only=*/true).status();
    budget = grammar.budget();
    if (!status.ok() || budget.exhausted()) schema = status.ok() ? budget.Check() : status;
  }
  if (!schema.ok()) store_.schemas.resize(kept);
  return schema;
}

}  // namespace reprise::constraint
