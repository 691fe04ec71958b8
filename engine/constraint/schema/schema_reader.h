// Reads JSON Schemas, from draft 4 to 2020-12. A keyword that constrains is kept, or else refused
// or reported.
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

// Owns what is read.
struct SchemaStore {
  std::deque<Schema> schemas;
  std::map<std::string, TextPattern> patterns;
  std::map<std::string, TextPattern> formats;
};

// Reads only what the root refers to. An error starts with the path of the keyword at fault.
absl::StatusOr<const Schema*> ReadSchema(std::string_view text, SchemaStore& store, Budget& budget);

// Fails only for want of steps. What it leaves out only makes the schema allow more.
absl::StatusOr<const Schema*> ReadSchema(const JsonValue& json, Leniency& leniency,
                                         SchemaStore& store, Budget& budget);

}  // namespace reprise::constraint
