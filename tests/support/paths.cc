#include "tests/support/paths.h"

namespace reprise {

std::string SourcePath(std::string_view relative_path) {
  return std::string(REPRISE_SOURCE_FOLDER "/").append(relative_path);
}

std::string ProgramPath(std::string_view name) {
  return std::string(REPRISE_PROGRAM_FOLDER "/").append(name);
}

}  // namespace reprise
