// Arithmetic, comparison, membership, subscripts and slices.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/chat/jinja/value.h"

namespace reprise::jinja {

// `name` is one of + - * / // % ** ~ == != < <= > >= in, or "not in". % takes only numbers.
absl::StatusOr<Value> ApplyOperator(std::string_view name, const Value& a, const Value& b);

// object[key] and object.key alike. Undefined if there is no such item.
Value GetItem(const Value& object, const Value& key);

// sequence[start:stop:step], where a bound that is left out is absent.
absl::StatusOr<Value> GetSlice(const Value& sequence, const Value& start, const Value& stop,
                               const Value& step);

// Stable. It fails on keys that `<` does not apply to.
absl::Status SortByKey(Dict& entries, bool reverse = false);

}  // namespace reprise::jinja
