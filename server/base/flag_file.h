#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace reprise {

// The contents of the file that a flag names, which may be a pipe, such as /dev/stdin or
// <(command). A pipe gives its text only once, so the process keeps that, and gives it again for
// the same path. An error names the path. Any thread may call it.
absl::StatusOr<std::string> ReadFlagFile(const std::string& path);

}  // namespace reprise
