// Parses the part of Jinja that chat templates use.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/chat/jinja/syntax.h"

namespace reprise::jinja {

// An error names the line. An unknown filter, test or method is an error only when rendering
// reaches it, so a template can still serve the requests that do not use it.
absl::StatusOr<Body> Parse(std::string_view source);

}  // namespace reprise::jinja
