// Writing a disposable cache that several processes may share.
#pragma once

#include <filesystem>
#include <string_view>
#include <system_error>

namespace reprise {

// Replaces the file atomically: a reader sees either the old contents or the new. Makes the folder
// if it is missing.
std::error_code ReplaceFile(const std::filesystem::path& path, std::string_view contents);

}  // namespace reprise
