#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/stored_tensors.h"

namespace reprise {

// Opens model.safetensors, or else every shard that model.safetensors.index.json names, and checks
// each table of tensors against its file's size.
absl::StatusOr<StoredTensors> OpenSafetensors(const std::filesystem::path& folder);

// For the first bytes of a file: whether they are in this format, and whether its header goes on.
bool LooksLikeSafetensors(std::string_view start);
bool EndsInSafetensorsHeader(std::string_view start);

// The tensors of files of which only the headers are at hand. `files` must outlive the result.
absl::StatusOr<StoredTensors> OpenSafetensorsHeaders(const std::vector<FileStart>& files);

}  // namespace reprise
