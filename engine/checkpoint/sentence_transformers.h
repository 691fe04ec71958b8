// Reads the files that sentence-transformers keeps in a model's folder.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "engine/checkpoint/embedding_config.h"

namespace reprise {

// The folder must have a modules.json. Anything that would change an embedding, and that Reprise
// does not implement, is an error. Errors name files without their folder, because clients see
// them.
absl::StatusOr<EmbeddingConfig> ReadEmbeddingConfig(const std::filesystem::path& folder);

}  // namespace reprise
