// A request's JSON as the value that Python's json.loads would give a template.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/chat/jinja/value.h"

namespace reprise::jinja {

inline constexpr int kMaxJsonDepth = 128;

// Keys keep their order. They and the strings are marked as the request's. INVALID_ARGUMENT if
// `text` is not a JSON object, or passes a limit.
absl::StatusOr<Value> ReadJsonObject(std::string_view text);

}  // namespace reprise::jinja
