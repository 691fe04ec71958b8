// A GGUF file as a checkpoint. The file is mapped only while its header is parsed.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/checkpoint.h"

namespace reprise::gguf {

// `path` is the one file, or any part of a split model.
absl::StatusOr<Checkpoint> Open(const std::filesystem::path& path);

// The same for the bytes of one file, which must outlive the result and the weights that it finds.
absl::StatusOr<Checkpoint> OpenBytes(std::string_view bytes);

// A model whose files have not come yet, opened from the headers of all its parts. Its weights can
// be found but not read. `parts` must outlive the result.
absl::StatusOr<Checkpoint> OpenFromHeaders(const std::vector<FileStart>& parts);

}  // namespace reprise::gguf
