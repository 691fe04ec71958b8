// Jinja's operators, with Python's semantics: arithmetic, comparison, membership, subscripts and
// slices.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/chat/jinja/value.h"

namespace reprise::jinja {

// `name` is one of + - * / // % ** ~ == != < <= > >= in, or "not in". % takes only numbers.
absl::StatusOr<Value> ApplyOperator(std::string_view name, const Value& a, const Value& b);

// object[key] and object.key alike. Undefined if there is no such item.
Value GetItem(const Value& object, const Value& key);

// sequence[start:stop:step]. An omitted bound is undefined or none.
absl::StatusOr<Value> GetSlice(const Value& sequence, const Value& start, const Value& stop,
                               const Value& step);

// A stable sort. Fails if `<` does not apply to the keys.
absl::Status SortByKey(Dict& entries, bool reverse = false);

}  // namespace reprise::jinja
