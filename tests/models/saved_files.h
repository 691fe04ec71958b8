// The files that other tools saved in adapters/, embedding/ and quantized/. CMakeLists.txt compiles
// them in.
#pragma once

#include <filesystem>
#include <map>
#include <string_view>

#include "tests/support/model_folder.h"

namespace reprise {

// By paths such as "quantized/awq/config.json".
using FileViews = std::map<std::filesystem::path, std::string_view>;

FileViews SavedFiles();

// Copies the files under `source`, such as "quantized/awq".
inline void CopySavedFiles(const std::filesystem::path& source, const ModelFolder& folder) {
  for (const auto& [path, bytes] : SavedFiles()) {
    const std::filesystem::path within = path.lexically_relative(source);
    if (*within.begin() != "..") folder.Save(within.string(), bytes);
  }
}

}  // namespace reprise
