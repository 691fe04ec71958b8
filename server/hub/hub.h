// Getting a model's files from the Hugging Face hub into the standard cache.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/hub/options.h"

namespace reprise {

// Whether `name` has the form org/name or org/name:TAG.
bool IsHubName(std::string_view name);
// Whether `name` could be a branch, a tag or a commit.
bool IsRevision(std::string_view name);

// Brings the cache up to date with `revision`, and returns the model's folder, or its GGUF file
// (the first part, if it is split). `name` must pass IsHubName, and `revision` IsRevision.
absl::StatusOr<std::filesystem::path> PullModel(const HubOptions& options, const std::string& name,
                                                const std::string& revision);

// As PullModel, but prefers what the cache has: a model that is whole there needs no network.
absl::StatusOr<std::filesystem::path> FindOrPullModel(const HubOptions& options,
                                                      const std::string& name,
                                                      const std::string& revision);

// The same two for a PEFT adapter, whose `name` has no tag.
absl::StatusOr<std::filesystem::path> PullAdapter(const HubOptions& options,
                                                  const std::string& name,
                                                  const std::string& revision);
absl::StatusOr<std::filesystem::path> FindOrPullAdapter(const HubOptions& options,
                                                        const std::string& name,
                                                        const std::string& revision);

}  // namespace reprise
