// Converts the values of an `enum` or a `const` to schemas, so that they can be treated like anyOf.
#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/constraint/schema/json_value.h"
#include "engine/constraint/schema/schema.h"

namespace reprise::constraint {

// Returns one option for all the scalars, and one for each array or object. `new_schema` allocates
// an empty schema, and charges `budget` for it.
absl::StatusOr<Alternatives> EnumAsAlternatives(std::span<const JsonValue> values,
                                                absl::FunctionRef<Schema&()> new_schema,
                                                const Budget& budget);

}  // namespace reprise::constraint
