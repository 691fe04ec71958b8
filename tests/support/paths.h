// Where tests find the project's files and programs. No other test source has an absolute path
// compiled into it, so the compiler's cache serves every checkout.
#pragma once

#include <string>
#include <string_view>

namespace reprise {

// The absolute path of a file of the checkout, such as "tests/constraint/schemas.json".
std::string SourcePath(std::string_view relative_path);

// The absolute path of a program of this build, such as "reprise".
std::string ProgramPath(std::string_view name);

}  // namespace reprise
