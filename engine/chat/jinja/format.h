// Converts values to text as Python does. Text from the request keeps its origin, even when it is
// escaped.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "engine/chat/jinja/value.h"
#include "engine/tokenizer/marked_text.h"

namespace reprise::jinja {

// As Python's str(), which is what {{ value }} prints.
absl::StatusOr<MarkedText> ToText(const Value& value);

// As Python's repr().
absl::StatusOr<MarkedText> ToRepr(const Value& value);

// The arguments of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<MarkedText> indent;
  MarkedText item_separator{", "};
  MarkedText key_separator{": "};
  bool sort_keys = false;
};

absl::StatusOr<MarkedText> ToJson(const Value& value, const JsonStyle& style);

}  // namespace reprise::jinja
