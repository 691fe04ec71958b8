// Accessors for the tokenizer's JSON files that never throw, whatever the JSON's shape.
#pragma once

#include <string>
#include <string_view>

#include "nlohmann/json.hpp"

namespace reprise::json_fields {

using Json = nlohmann::json;

// Null if `object` has no such field, or is not an object.
inline const Json& Field(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

// Empty if `value` is not a string.
inline std::string_view Text(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}

// `absent` if the field is missing or is not a boolean.
inline bool Flag(const Json& object, const char* key, bool absent = false) {
  const Json& value = Field(object, key);
  return value.is_boolean() ? value.get<bool>() : absent;
}

}  // namespace reprise::json_fields
