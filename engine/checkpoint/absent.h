#pragma once

#include <filesystem>

namespace reprise {

// A link to nothing is not absent: it stands for a file that the model needs and that is lost.
inline bool IsAbsent(const std::filesystem::path& path) {
  std::error_code error;
  return !std::filesystem::exists(std::filesystem::symlink_status(path, error));
}

}  // namespace reprise
