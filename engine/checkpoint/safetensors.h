#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "engine/checkpoint/stored_tensors.h"

namespace reprise {

// Opens model.safetensors, or else every shard that model.safetensors.index.json names, and checks
// each table of tensors against its file's size.
absl::StatusOr<StoredTensors> OpenSafetensors(const std::filesystem::path& folder);

}  // namespace reprise
