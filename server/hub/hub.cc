#include "server/hub/hub.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "engine/base/status.h"
#include "engine/checkpoint/folder_files.h"
#include "engine/tokenizer/tokenizer_file_names.h"
#include "server/base/log.h"
#include "server/hub/cache.h"
#include "server/hub/download.h"
#include "server/hub/gguf_files.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// Whether the snapshot has the files without which no model loads.
bool IsUsable(const RepoCache& cache, const std::string& commit) {
  const auto has = [&](const std::string& file) { return cache.Has(commit, file); };
  if (!has(kConfigFile) || !has(kTokenizerFile)) return false;
  if (has(kWeightsFile)) return true;
  const auto shards = ReadShardNames(cache.Snapshot(commit) / kShardIndexFile);
  return shards.ok() && std::ranges::all_of(*shards, has);
}

// Whether the snapshot has a PEFT adapter's configuration, and the adapter's weights are not known
// to be absent.
bool MayHaveAdapter(const RepoCache& cache, const std::string& commit) {
  const auto is_absent = [&](const char* file) { return cache.IsKnownAbsent(commit, file); };
  return cache.Has(commit, kAdapterConfigFile) &&
         !std::ranges::all_of(kAdapterWeightsFiles, is_absent);
}

// Whether each optional file is either cached or known to be absent. Another program that shares
// the cache may have fetched only some of them.
bool KnowsOptionalFiles(const RepoCache& cache, const std::string& commit) {
  const auto is_known = [&](const std::string& file) {
    return cache.Has(commit, file) || cache.IsKnownAbsent(commit, file);
  };
  return std::ranges::all_of(OptionalFiles(), is_known) && is_known(kAdapterConfigFile) &&
         !MayHaveAdapter(cache, commit);
}

// Returns the folder of a usable snapshot. If the snapshot may lack optional files, first asks the
// hub for them, with a short timeout and no retry.
absl::StatusOr<fs::path> CachedFolder(HubOptions options, const std::string& repo,
                                      const std::string& commit) {
  const RepoCache cache(options.cache, repo);
  if (!options.offline && !KnowsOptionalFiles(cache, commit)) {
    options.metadata_timeout = options.download_timeout = std::chrono::seconds(1);
    options.retries = 0;
    absl::Status status = Download(options, repo).FetchOptionalFiles(commit);
    if (absl::IsInvalidArgument(status)) return status;
    if (!status.ok()) LogWarning(Cat("using the cached ", repo, ": ", status.message()));
  }
  if (MayHaveAdapter(cache, commit)) return InvalidArgument(kAdapterRefusal);
  return cache.Snapshot(commit);
}

// The first file of the GGUF model that `tag` picks, if it is whole in the snapshot. Where another
// program has filled the cache, there is no listing, and the choice is among the files at hand.
std::optional<fs::path> CachedGguf(const RepoCache& cache, const std::string& commit,
                                   const std::string& tag, bool offline) {
  const std::optional<std::vector<std::string>> saved = cache.FindListing(commit);
  const Listing listing{commit, saved ? *saved : cache.Files(commit)};
  if (tag.empty() && !(listing.HasOnlyGguf() && (saved || offline))) return std::nullopt;
  const auto files = ChooseGguf(listing.files, tag);
  const auto has = [&](const std::string& file) { return cache.Has(commit, file); };
  if (!files.ok() || !std::ranges::all_of(*files, has)) return std::nullopt;
  if (!saved && !offline && HasMtp(files->front())) return std::nullopt;
  return cache.Snapshot(commit) / files->front();
}

// The repository and the tag, which may be empty.
std::pair<std::string, std::string> SplitName(std::string_view name) {
  return absl::StrSplit(std::string(name), absl::MaxSplits(':', 1));
}

absl::Status NotCached(const HubOptions& options, const std::string& revision) {
  return absl::NotFoundError(Cat("revision ", revision, " is not whole in ", options.cache.string(),
                                 ", and HF_HUB_OFFLINE is set"));
}

absl::StatusOr<fs::path> GetModel(const HubOptions& options, const std::string& name,
                                  const std::string& revision, bool prefer_cache) {
  const auto [repo, tag] = SplitName(name);
  const RepoCache cache(options.cache, repo);
  const std::optional<std::string> commit = cache.FindCommit(revision);
  if (commit && (prefer_cache || options.offline)) {
    if (tag.empty() && IsUsable(cache, *commit)) return CachedFolder(options, repo, *commit);
    if (const auto file = CachedGguf(cache, *commit, tag, options.offline)) return *file;
  }
  if (options.offline) return NotCached(options, revision);
  return Download(options, repo).Run(revision, tag);
}

absl::StatusOr<fs::path> GetAdapter(const HubOptions& options, const std::string& repo,
                                    const std::string& revision, bool prefer_cache) {
  if (!SplitName(repo).second.empty())
    return InvalidArgument("expected an adapter's name, which has no tag");
  const RepoCache cache(options.cache, repo);
  const std::optional<std::string> commit = cache.FindCommit(revision);
  if (commit && (prefer_cache || options.offline) && cache.Has(*commit, kAdapterConfigFile) &&
      cache.Has(*commit, kAdapterWeightsFiles.front())) {
    return cache.Snapshot(*commit);
  }
  if (options.offline) return NotCached(options, revision);
  return Download(options, repo).PullAdapter(revision);
}

}  // namespace

bool IsRevision(std::string_view name) { return IsConfinedPath(name); }

bool IsHubName(std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.' || c == '/';
  };
  const auto is_path = [&](const std::string& text) {
    return std::ranges::all_of(text, allowed) && IsConfinedPath(text);
  };
  const auto [repo, tag] = SplitName(name);
  return is_path(repo) && std::ranges::count(repo, '/') == 1 && (repo == name || is_path(tag));
}

absl::StatusOr<fs::path> PullModel(const HubOptions& options, const std::string& name,
                                   const std::string& revision) {
  return GetModel(options, name, revision, /*prefer_cache=*/false);
}

absl::StatusOr<fs::path> FindOrPullModel(const HubOptions& options, const std::string& name,
                                         const std::string& revision) {
  return GetModel(options, name, revision, /*prefer_cache=*/true);
}

absl::StatusOr<fs::path> PullAdapter(const HubOptions& options, const std::string& name,
                                     const std::string& revision) {
  return GetAdapter(options, name, revision, /*prefer_cache=*/false);
}

absl::StatusOr<fs::path> FindOrPullAdapter(const HubOptions& options, const std::string& name,
                                           const std::string& revision) {
  return GetAdapter(options, name, revision, /*prefer_cache=*/true);
}

}  // namespace reprise
