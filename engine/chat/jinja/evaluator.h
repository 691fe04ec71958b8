// Runs a parsed template.
#pragma once

#include "absl/status/statusor.h"
#include "engine/chat/jinja/syntax.h"
#include "engine/chat/jinja/value.h"
#include "engine/tokenizer/marked_text.h"

namespace reprise::jinja {

// An error names the line. limits.h says which status it has.
absl::StatusOr<MarkedText> Render(const Body& body, Variables variables);

}  // namespace reprise::jinja
