#pragma once

#include <map>
#include <string>

#include "tests/support/process.h"

namespace reprise {

using Files = std::map<std::string, std::string>;  // Contents, by name.

// A two-layer Qwen3 as Hugging Face saves one. Each byte is a token, and 256 is the EOS. Its
// template joins the messages and adds ">", then "<think>" if it is asked to think.
inline constexpr int kTinyModelContext = 32768;
Files TinyModelFiles();

// Writes the files to `folder`, and gives its path.
std::string SaveFiles(const std::filesystem::path& folder, const Files& files = TinyModelFiles());

}  // namespace reprise
