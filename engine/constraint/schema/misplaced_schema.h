// Recognises common mistakes at a schema's root: an API's wrapper around the real schema, or bare
// properties. JSON Schema would take their keys for unknown keywords, and silently allow any value.
#pragma once

#include <optional>
#include <string>

#include "engine/constraint/schema/json_value.h"

namespace reprise::constraint {

struct MisplacedSchema {
  std::string key;     // The member of the root that gives the mistake away.
  std::string advice;  // For the error message.
};

std::optional<MisplacedSchema> FindMisplacedSchema(const JsonValue& root);

}  // namespace reprise::constraint
