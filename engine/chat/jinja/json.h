// Parses JSON from a request into the value that Python's json.loads would give a template.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/chat/jinja/value.h"

namespace reprise::jinja {

inline constexpr int kMaxJsonDepth = 128;

// Keys keep their order. Keys and strings get Origin::kRequest. INVALID_ARGUMENT if `text` is not a
// JSON object, or exceeds a limit.
absl::StatusOr<Value> ReadJsonObject(std::string_view text);

}  // namespace reprise::jinja
