// A schema's text as a tree. It keeps the order of keys and finds one in constant time, which no
// tree of nlohmann's does.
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

  bool is_repeated = false;  // Its key comes again in its parent, which holds only this value.

  // Null if there is no such child.
  const JsonValue* Find(std::string_view child_key) const;
};

// "an array", for example.
std::string_view NameOf(JsonValue::Kind kind);

// A key as a step of a path in a message: escaped as in a JSON pointer, and not too long.
std::string PathStep(std::string_view key);

// Refuses a text that is too long or too deep.
absl::StatusOr<JsonValue> ParseSchemaText(std::string_view text);

}  // namespace reprise::constraint
