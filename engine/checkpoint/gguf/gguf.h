// Opens a GGUF file as a Checkpoint. The file is mapped only while its header is parsed.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/checkpoint.h"

namespace reprise::gguf {

// `path` is a whole model, or any part of a split model.
absl::StatusOr<Checkpoint> Open(FamilyTable families, const std::filesystem::path& path);

// Opens a file that is in memory. `bytes` must outlive the result and the weights that it finds.
absl::StatusOr<Checkpoint> OpenBytes(FamilyTable families, std::string_view bytes);

// Opens a model from the headers of all its parts, to check it before downloading the rest. Its
// weights can be found but not read. `parts` must outlive the result.
absl::StatusOr<Checkpoint> OpenFromHeaders(FamilyTable families,
                                           const std::vector<FileStart>& parts);

}  // namespace reprise::gguf
