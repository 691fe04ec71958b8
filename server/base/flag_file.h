// Reads the files that flags name, such as keys, certificates and templates.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace reprise {

// Returns the file's contents. The file may be a pipe, such as /dev/stdin or <(command). A pipe can
// be read only once, so its text is remembered, and returned again for the same path. An error
// names the path. Any thread may call this function.
absl::StatusOr<std::string> ReadFlagFile(const std::string& path);

}  // namespace reprise
