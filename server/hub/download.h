// One pull of one repository into the cache. The small files come first, then the headers of the
// weights, and the weights only if the model would load. The ref moves last, so an interrupted pull
// never looks usable.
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

// The files that a folder may lack, and that are fetched if the repository has them.
std::vector<std::string> OptionalFiles();

// The files that an index of shards names.
absl::StatusOr<std::vector<std::string>> ReadShardNames(const std::filesystem::path& index_path);

class Download {
 public:
  Download(const HubOptions& options, const std::string& repo);

  // Gives the model's folder, or its first GGUF file. `tag` may be empty.
  absl::StatusOr<std::filesystem::path> Run(const std::string& revision, const std::string& tag);

  // For a snapshot that has its weights. INVALID_ARGUMENT if the commit holds an adapter.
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

  // Marks a file that the commit lacks as absent.
  absl::StatusOr<std::optional<Blob>> DescribeIfPresent(const std::string& file);
  absl::StatusOr<bool> FetchIfPresent(const std::string& file);
  absl::Status Fetch(const std::string& file);
  absl::Status Store(const std::string& file, const Blob& blob);

  HubClient hub_;
  const RepoCache cache_;
  std::string commit_;
};

}  // namespace reprise
