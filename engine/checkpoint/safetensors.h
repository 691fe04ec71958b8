// Reads the tables of tensors in safetensors files.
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

// OpenSafetensors for one file, whose tensors' shapes follow from `settings`.
absl::StatusOr<StoredTensors> OpenSafetensorsFile(const std::filesystem::path& path,
                                                  const std::string& settings);

// Whether `start`, the first bytes of a file, begins as a safetensors file does.
bool LooksLikeSafetensors(std::string_view start);
// Whether `start` ends before the header does.
bool EndsInSafetensorsHeader(std::string_view start);

// Like OpenSafetensors, for files of which only the headers have been downloaded. `files` must
// outlive the result.
absl::StatusOr<StoredTensors> OpenSafetensorsHeaders(const std::vector<FileStart>& files);

}  // namespace reprise
