// A schema's text, parsed into a tree. The tree both keeps the order of keys and finds a key in
// constant time, which neither nlohmann::json nor ordered_json does.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/constraint/automata/numerals.h"

namespace reprise::constraint {

struct JsonValue {
  enum class Kind { kNull, kBoolean, kNumber, kString, kArray, kObject };

  Kind kind = Kind::kNull;
  bool boolean = false;
  Number number = 0;
  std::string string;
  std::vector<JsonValue> children;                 // Items, or the values of members.
  std::string key;                                 // In its parent: a member's name, or an index.
  absl::flat_hash_map<std::string, size_t> index;  // Of the children, by their keys.

  // The parent's text has this key more than once. The tree keeps only the first value.
  bool is_repeated = false;

  // Null if there is no such child.
  const JsonValue* Find(std::string_view child_key) const;
};

// For error messages, such as "an array".
std::string_view NameOf(JsonValue::Kind kind);

// "/" and `key`, for a path in an error message: escaped as in a JSON pointer, and cut if long.
std::string PathSegment(std::string_view key);

// Refuses a text that is too long or too deep.
absl::StatusOr<JsonValue> ParseSchemaText(std::string_view text);

}  // namespace reprise::constraint
