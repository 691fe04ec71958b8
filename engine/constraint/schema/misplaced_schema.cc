#include "engine/constraint/schema/misplaced_schema.h"

#include <algorithm>
#include <array>

#include "engine/base/status.h"

namespace reprise::constraint {
namespace {

using Kind = JsonValue::Kind;

// The keys under which other APIs put a schema, or a wrapper around one.
constexpr std::array kWrapperKeys = {
    "format",          "function",       "guided_json",     "inputSchema",   "input_schema",
    "jsonSchema",      "json_schema",    "outputSchema",    "output_schema", "parameters",
    "response_format", "responseSchema", "response_schema", "schema",        "text"};

// A root with one of these is meant as a schema, whatever else it has.
constexpr std::array kStructureKeywords = {"$ref",
                                           "additionalProperties",
                                           "allOf",
                                           "anyOf",
                                           "const",
                                           "enum",
                                           "if",
                                           "items",
                                           "not",
                                           "oneOf",
                                           "patternProperties",
                                           "prefixItems",
                                           "properties",
                                           "required"};

// The other keywords whose values may look like schemas.
constexpr std::array kOtherKeywordsOfSchemas = {"$defs",
                                                "additionalItems",
                                                "contains",
                                                "contentSchema",
                                                "default",
                                                "definitions",
                                                "dependencies",
                                                "dependentSchemas",
                                                "else",
                                                "example",
                                                "propertyNames",
                                                "then",
                                                "unevaluatedItems",
                                                "unevaluatedProperties"};

// Keywords whose text may happen to be the name of a type.
constexpr std::array kKeywordsOfText = {"$anchor", "$comment", "$id", "default", "description",
                                        "example", "format",   "id",  "pattern", "title"};

constexpr std::array kTypeNames = {"array",  "boolean", "integer", "null",
                                   "number", "object",  "string"};

bool HasStructure(const JsonValue& json) {
  const JsonValue* type = json.Find("type");
  if (type && (type->kind == Kind::kArray || std::ranges::count(kTypeNames, type->string) > 0)) {
    return true;
  }
  return std::ranges::any_of(kStructureKeywords, [&](const char* key) { return json.Find(key); });
}

// As in {"age": "integer"}, which is how prompts often describe an object.
bool IsStrayTypeName(const JsonValue& child) {
  return std::ranges::count(kTypeNames, child.string) > 0 && !child.key.starts_with("x-") &&
         std::ranges::count(kKeywordsOfText, child.key) == 0;
}

const JsonValue* Wrapped(const JsonValue& json) {
  for (const JsonValue& child : json.children) {
    // Some clients send the schema as JSON text.
    const bool is_object = child.kind == Kind::kObject || child.string.starts_with('{');
    if (is_object && std::ranges::count(kWrapperKeys, child.key) > 0) return &child;
  }
  return nullptr;
}

}  // namespace

std::optional<MisplacedSchema> FindMisplacedSchema(const JsonValue& root) {
  if (root.kind != Kind::kObject || HasStructure(root)) return std::nullopt;
  const auto is_stray_schema = [](const JsonValue& child) {
    return HasStructure(child) && !child.key.starts_with("x-") &&
           std::ranges::count(kOtherKeywordsOfSchemas, child.key) == 0;
  };
  // A wrapper holds one schema. Several schemas are bare properties, whatever their names.
  const JsonValue* wrapped = Wrapped(root);
  if (wrapped != nullptr && std::ranges::count_if(root.children, is_stray_schema) <= 1) {
    std::string path = "#";
    for (const JsonValue* inner = wrapped; inner != nullptr;) {
      path += PathSegment(inner->key);
      inner = HasStructure(*inner) || path.size() > 100 ? nullptr : Wrapped(*inner);
    }
    return MisplacedSchema{wrapped->key,
                           Cat("expected a schema, found a wrapper around one; send the ",
                               "inner schema, which is at ", path)};
  }
  const auto stray = std::ranges::find_if(root.children, is_stray_schema);
  if (stray != root.children.end()) {
    return MisplacedSchema{
        stray->key,
        "expected a keyword, found a schema under another name, which binds nothing; "
        "send the inner schema, or put properties under \"properties\""};
  }
  const auto type_name = std::ranges::find_if(root.children, IsStrayTypeName);
  if (type_name == root.children.end()) return std::nullopt;
  return MisplacedSchema{
      type_name->key,
      Cat("expected a keyword, found a name with a type, which binds nothing; put it ",
          R"(under "properties", with the value {"type": ")", type_name->string, "\"}")};
}

}  // namespace reprise::constraint
