// Parses JSON Schemas, from draft 4 to 2020-12, into Schema structs. A keyword that constrains is
// never silently dropped: it is kept, refused, or in a lenient reading reported as unchecked.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/constraint/schema/json_value.h"
#include "engine/constraint/schema/keyword_reader.h"
#include "engine/constraint/schema/schema.h"

namespace reprise::constraint {

// Owns the schemas that ReadSchema makes, and their compiled patterns.
struct SchemaStore {
  std::deque<Schema> schemas;
  std::map<std::string, TextPattern> patterns;
  std::map<std::string, TextPattern> formats;
};

// A strict reading, of only the subschemas that the root reaches. An error starts with the path of
// the keyword at fault.
absl::StatusOr<const Schema*> ReadSchema(std::string_view text, SchemaStore& store, Budget& budget);

// A lenient reading, which fails only if `budget` runs out. Leaving a keyword out only ever makes
// the schema allow more.
absl::StatusOr<const Schema*> ReadSchema(const JsonValue& json, Leniency& leniency,
                                         SchemaStore& store, Budget& budget);

}  // namespace reprise::constraint
