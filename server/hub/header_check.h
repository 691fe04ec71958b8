// Whether a model would load, judged from the headers of its weights before the rest is fetched.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "engine/checkpoint/checkpoint.h"

namespace reprise {

// Whether the first bytes of a safetensors or GGUF file hold only a part of its header.
bool EndsInHeader(std::string_view start);

// These two return the error that loading would give for the settings, the tokenizer or the
// tensors. `folder` must already have the model's configuration and tokenizer.
absl::Status CheckFolderHeaders(const std::filesystem::path& folder,
                                const std::vector<FileStart>& files);
absl::Status CheckGgufHeaders(const std::vector<FileStart>& parts);

}  // namespace reprise
