// Reads the files that flags name, such as keys, certificates and templates.
#pragma once

#include <iosfwd>
#include <string>

#include "absl/status/statusor.h"

namespace reprise {

// Returns the file's contents. The file may be a pipe, such as /dev/stdin or <(command). A pipe can
// be read only once, so its text is remembered, and returned again for the same path. An error
// names the path. Any thread may call this function.
absl::StatusOr<std::string> ReadFlagFile(const std::string& path);

// Reads up to 32 MiB. An error begins with `name`.
absl::StatusOr<std::string> ReadToEnd(std::istream& stream, const std::string& name);

}  // namespace reprise
