// Reading a model's small files whole. Every error names the file.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace reprise {

// False for a dangling symbolic link: that is a file which the model needs and has lost, not an
// optional file which it never had.
bool NothingExistsAt(const std::filesystem::path& path);

// NOT_FOUND if there is no such file. Refuses one of more than 256 MiB, and a Git LFS pointer.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// As ReadFile, and the file must hold a JSON object.
absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path);

// Fails if `head`, the first bytes of `path`, is what Git leaves in place of a large file.
absl::Status RefuseLfsPointer(const std::filesystem::path& path, std::string_view head);

}  // namespace reprise
