// Runs a parsed template.
#pragma once

#include "absl/status/statusor.h"
#include "engine/chat/jinja/syntax.h"
#include "engine/chat/jinja/value.h"
#include "engine/tokenizer/marked_text.h"

namespace reprise::jinja {

// Returns what `body` prints. An error names the line, and has one of the two codes described in
// limits.h.
absl::StatusOr<MarkedText> Render(const Body& body, Variables variables);

}  // namespace reprise::jinja
