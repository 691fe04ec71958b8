// The files in quantized/, which CMakeLists.txt compiles in.
#pragma once

#include <filesystem>
#include <map>
#include <string_view>

namespace reprise {

// By paths such as "quantized/awq/config.json".
using FileViews = std::map<std::filesystem::path, std::string_view>;

FileViews QuantizedFiles();

}  // namespace reprise
