// One download of one repository into the cache. The small files come first, then the headers of
// the weight files, and the weights themselves only if the model would load. The revision's file in
// refs/ is updated last, so an interrupted download never looks usable.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/checkpoint.h"
#include "server/hub/cache.h"
#include "server/hub/client.h"
#include "server/hub/options.h"

namespace reprise {

// The files that a model's folder may lack. They are fetched if the repository has them.
std::vector<std::string> OptionalFiles();

// The weight files that a model.safetensors.index.json names.
absl::StatusOr<std::vector<std::string>> ReadShardNames(const std::filesystem::path& index_path);

class Download {
 public:
  Download(const HubOptions& options, const std::string& repo);

  // Returns the model's folder, or its first GGUF file. `tag` chooses among GGUF files, and may be
  // empty.
  absl::StatusOr<std::filesystem::path> Run(const std::string& revision, const std::string& tag);

  // Returns the folder of a PEFT adapter.
  absl::StatusOr<std::filesystem::path> PullAdapter(const std::string& revision);

  // Completes a snapshot that already has its weights. INVALID_ARGUMENT if the commit holds a PEFT
  // adapter.
  absl::Status FetchOptionalFiles(const std::string& commit);

 private:
  using HeaderCheck = std::function<absl::Status(const std::vector<FileStart>&)>;

  absl::StatusOr<std::filesystem::path> PullFolder(const std::string& revision);
  absl::StatusOr<std::filesystem::path> PullGguf(const std::string& revision,
                                                 const Listing& listing, const std::string& tag);
  absl::Status RefuseAdapter();
  absl::StatusOr<std::vector<std::string>> FindWeightFiles();
  absl::Status FetchWeights(const std::vector<std::string>& files, const HeaderCheck& check);
  absl::StatusOr<FileStart> FetchHeader(const std::string& file, const Blob& blob);
  absl::Status MoveRef(const std::string& revision);

  // The IfPresent functions record in the cache that the commit lacks a file.
  absl::StatusOr<std::optional<Blob>> DescribeIfPresent(const std::string& file);
  absl::StatusOr<bool> FetchIfPresent(const std::string& file);
  absl::Status Fetch(const std::string& file);
  absl::Status Store(const std::string& file, const Blob& blob);

  HubClient hub_;
  const RepoCache cache_;
  std::string commit_;
};

}  // namespace reprise
