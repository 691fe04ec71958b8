// The values of an `enum` or a `const`, as schemas.
#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/constraint/schema/json_value.h"
#include "engine/constraint/schema/schema.h"

namespace reprise::constraint {

// One option for all the scalars, and one for each array and object. `new_schema` spends `budget`.
absl::StatusOr<Alternatives> Listing(std::span<const JsonValue> values,
                                     absl::FunctionRef<Schema&()> new_schema, const Budget& budget);

}  // namespace reprise::constraint
