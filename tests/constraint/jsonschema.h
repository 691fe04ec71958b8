// Runs Python's jsonschema, as an independent judge of whether a document meets its schema.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace reprise {

// Pairs of a schema and a document, both as JSON text.
using Documents = std::vector<std::pair<std::string, std::string>>;

// Fails, with a message that says what to install, unless the python3 on PATH has jsonschema.
absl::Status CheckJsonschemaIsInstalled();

// For each document, "ok" or what is wrong with it. Each call starts Python, so batch them.
absl::StatusOr<std::vector<std::string>> JsonschemaVerdicts(const Documents& documents);

}  // namespace reprise
