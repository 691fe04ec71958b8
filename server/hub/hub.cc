#include "server/hub/hub.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "nlohmann/json.hpp"
#include "server/environment.h"
#include "server/hub/cache.h"
#include "server/hub/gguf_files.h"
#include "server/hub/http.h"
#include "server/log.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using std::chrono::seconds;

constexpr char kConfig[] = "config.json";
constexpr char kTokenizer[] = "tokenizer.json";
constexpr char kWeights[] = "model.safetensors";
constexpr char kShardIndex[] = "model.safetensors.index.json";
constexpr std::array kOptionalFiles = {"generation_config.json", "tokenizer_config.json",
                                       "chat_template.jinja"};

constexpr seconds kPatience{30};
constexpr seconds kPatienceWithCachedCopy{1};

// The files that an index of shards names.
absl::StatusOr<std::set<std::string>> ReadShardNames(const fs::path& index_path) {
  ASSIGN_OR_RETURN(nlohmann::json index, ReadJsonObject(index_path));
  std::set<std::string> names;
  for (const nlohmann::json& name : index["weight_map"]) {
    if (!name.is_string() || !IsConfinedPath(name.get_ref<const std::string&>())) {
      return InvalidArgument(kShardIndex, " must name files inside the model's folder, and has ",
                             name.is_string() ? name.dump() : name.type_name());
    }
    names.insert(name.get<std::string>());
  }
  if (names.empty()) return InvalidArgument(kShardIndex, " has no weight_map");
  return names;
}

// Whether the snapshot has the files without which no model loads.
bool IsUsable(const RepoCache& cache, const std::string& commit) {
  const auto has = [&](const std::string& file) { return cache.Has(commit, file); };
  if (!has(kConfig) || !has(kTokenizer)) return false;
  if (has(kWeights)) return true;
  const auto shards = ReadShardNames(cache.Snapshot(commit) / kShardIndex);
  return shards.ok() && std::ranges::all_of(*shards, has);
}

// Another program may have fetched only some of the files.
bool HasOptionalFiles(const RepoCache& cache, const std::string& commit) {
  return std::ranges::all_of(kOptionalFiles, [&](const std::string& file) {
    return cache.Has(commit, file) || cache.IsKnownAbsent(commit, file);
  });
}

struct Listing {
  std::string commit;
  std::vector<std::string> files;

  bool Has(std::string_view file) const { return std::ranges::count(files, file) > 0; }
  bool HasOnlyGguf() const {
    return !Has(kWeights) && !Has(kShardIndex) && std::ranges::any_of(files, IsGgufModelFile);
  }
};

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
  return cache.Snapshot(commit) / files->front();
}

// Leaves out a name that would lead out of the cache.
absl::StatusOr<Listing> ParseListing(const std::string& text) {
  nlohmann::json json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object() || !json["sha"].is_string() || !json["siblings"].is_array() ||
      !IsCommit(json["sha"].get<std::string>())) {
    return absl::UnavailableError("the hub gave no commit and list of files; check HF_ENDPOINT");
  }
  Listing listing{.commit = json["sha"]};
  for (nlohmann::json& sibling : json["siblings"]) {
    if (!sibling.is_object() || !sibling["rfilename"].is_string()) continue;
    const std::string file = sibling["rfilename"];
    if (IsConfinedPath(file)) listing.files.push_back(file);
  }
  return listing;
}

// Logs how a download is going, every few seconds.
class Progress {
 public:
  Progress(std::string file, int64_t total, int64_t start)
      : file_(std::move(file)), total_(total), logged_bytes_(start) {
    LogInfo(Cat("downloading ", file_, ", ", total, " bytes",
                start > 0 ? Cat(", resuming at byte ", start) : ""));
  }

  void Reach(int64_t bytes) {
    const std::chrono::duration<double> elapsed = Clock::now() - logged_at_;
    if (elapsed < seconds(3)) return;
    LogInfo(absl::StrFormat("%s: %d%% of %.1f MB, %.1f MB/s", file_, 100 * bytes / total_,
                            total_ / 1e6, (bytes - logged_bytes_) / 1e6 / elapsed.count()));
    logged_at_ = Clock::now();
    logged_bytes_ = bytes;
  }

 private:
  std::string file_;
  int64_t total_;
  int64_t logged_bytes_;
  Clock::time_point logged_at_ = Clock::now();
};

// One pull of one repository.
class Download {
 public:
  Download(const HubOptions& options, const std::string& repo, seconds patience)
      : options_(options), repo_(repo), cache_(options.cache, repo), patience_(patience) {}

  absl::StatusOr<fs::path> Run(const std::string& revision, const std::string& tag) {
    if (!tag.empty()) {
      ASSIGN_OR_RETURN(const Listing listing, List(revision));
      return PullGguf(revision, listing, tag);
    }
    absl::StatusOr<fs::path> folder = PullFolder(revision);
    if (!absl::IsNotFound(folder.status())) return folder;
    const absl::StatusOr<Listing> listing = List(revision);
    return listing.ok() && listing->HasOnlyGguf() ? PullGguf(revision, *listing, tag) : folder;
  }

 private:
  // The weights come last and the ref after them, so an interrupted pull never looks usable.
  absl::StatusOr<fs::path> PullFolder(const std::string& revision) {
    ASSIGN_OR_RETURN(commit_, ResolveCommit(revision));
    RETURN_IF_ERROR(Fetch(kConfig));
    for (const char* file : kOptionalFiles) RETURN_IF_ERROR(FetchIfPresent(file).status());
    RETURN_IF_ERROR(Fetch(kTokenizer));
    RETURN_IF_ERROR(FetchWeights());
    RETURN_IF_ERROR(MoveRef(revision));
    return cache_.Snapshot(commit_);
  }

  absl::StatusOr<fs::path> PullGguf(const std::string& revision, const Listing& listing,
                                    const std::string& tag) {
    commit_ = listing.commit;
    ASSIGN_OR_RETURN(const std::vector<std::string> files, ChooseGguf(listing.files, tag));
    for (const std::string& file : files) {
      if (!listing.Has(file)) return absl::NotFoundError(Cat("it lacks the part ", file));
    }
    for (const std::string& file : files) RETURN_IF_ERROR(Fetch(file));
    RETURN_IF_ERROR(cache_.SaveListing(commit_, listing.files));
    RETURN_IF_ERROR(MoveRef(revision));
    return cache_.Snapshot(commit_) / files.front();
  }

  // The repository's other cached models come along, unless the new commit has changed them.
  absl::Status MoveRef(const std::string& revision) const {
    if (const auto old = cache_.FindCommit(revision); old && old != commit_) {
      for (const std::string& file : cache_.Files(*old)) {
        if (cache_.Has(commit_, file)) continue;
        const absl::StatusOr<Blob> blob = DescribeBlob(file);
        if (blob.ok() && cache_.HasBlob(*blob)) RETURN_IF_ERROR(Store(file, blob));
      }
    }
    return cache_.SaveCommit(revision, commit_);
  }

  absl::StatusOr<Listing> List(const std::string& revision) const {
    constexpr size_t kMaxBytes = 16 << 20;
    const HttpRequest request{
        .url = Cat(options_.endpoint, "/api/models/", repo_, "/revision/", EscapeSegment(revision)),
        .token = options_.token,
        .patience = patience_};
    std::string text;
    const absl::StatusOr<int> status = Get(request, 0, [&](int64_t, std::string_view bytes) {
      text += bytes;
      return text.size() <= kMaxBytes ? absl::OkStatus()
                                      : absl::UnavailableError("its list of files is over 16 MiB");
    });
    RETURN_IF_ERROR(WithContext(status.status(), Cat("cannot reach ", options_.endpoint)));
    if (*status == 200) return ParseListing(text);
    return WithContext(Refusal(*status), Cat("listing the files of revision ", revision));
  }

  HttpRequest Request(const std::string& revision, const std::string& file) const {
    std::string url = Cat(options_.endpoint, "/", repo_, "/resolve/", EscapeSegment(revision));
    for (const fs::path& part : fs::path(file)) url += "/" + EscapeSegment(part.string());
    return {.url = url, .token = options_.token, .patience = patience_};
  }

  absl::Status Refusal(int status) const {
    const std::string answer = Cat(options_.endpoint, " answered ", status);
    switch (status) {
      case 401:
        return absl::UnauthenticatedError(
            Cat(answer, ": the model is private, gated or does not exist; check its name, and ",
                options_.token.empty() ? "set HF_TOKEN" : "that HF_TOKEN is valid"));
      case 403:
        return absl::PermissionDeniedError(
            Cat(answer, ": access is refused; for a gated model, accept its terms on its page and ",
                "set HF_TOKEN to a token of that account"));
      case 404:
        return absl::NotFoundError(Cat(answer, ": not found"));
      default:
        return absl::UnavailableError(Cat(answer, "; try again later"));
    }
  }

  absl::StatusOr<HttpHead> Describe(const std::string& revision, const std::string& file) const {
    absl::StatusOr<HttpHead> head = Head(Request(revision, file));
    if (!head.ok()) return WithContext(head.status(), Cat("cannot reach ", options_.endpoint));
    // Storage may refuse a HEAD, once the hub has said all that is needed.
    if (head->status == 200 || head->headers.contains("x-linked-size")) return head;
    return Refusal(head->status);
  }

  absl::StatusOr<std::string> ResolveCommit(const std::string& revision) const {
    absl::StatusOr<HttpHead> head = Describe(revision, kConfig);
    if (absl::IsNotFound(head.status())) {
      return absl::NotFoundError(Cat(head.status().message(), ": no model of this name has a ",
                                     kConfig, " at revision ", revision));
    }
    RETURN_IF_ERROR(head.status());
    const std::string& commit = head->headers["x-repo-commit"];
    if (IsCommit(commit)) return commit;
    return absl::UnavailableError(Cat(options_.endpoint, " named no commit; check HF_ENDPOINT"));
  }

  absl::StatusOr<Blob> DescribeBlob(const std::string& file) const {
    ASSIGN_OR_RETURN(HttpHead head, Describe(commit_, file));
    const auto either = [&](const char* first, const char* second) {
      return head.headers[head.headers.contains(first) ? first : second];
    };
    Blob blob{.hash = std::string(absl::StripPrefix(either("x-linked-etag", "etag"), "W/"))};
    std::erase(blob.hash, '"');
    const bool sized = absl::SimpleAtoi(either("x-linked-size", "content-length"), &blob.bytes);
    if (sized && blob.bytes >= 0 && IsBlobHash(blob.hash)) return blob;
    return absl::UnavailableError(
        Cat(options_.endpoint, " gave no size and checksum; check HF_ENDPOINT"));
  }

  // Takes up a broken transfer again for as long as each attempt gets further.
  absl::Status Transfer(const std::string& file, const Blob& blob, int64_t offset,
                        const HttpSink& sink) const {
    Progress progress(file, blob.bytes, offset);
    while (offset < blob.bytes) {
      const int64_t start = offset;
      const absl::StatusOr<int> status =
          Get(Request(commit_, file), start, [&](int64_t at, std::string_view bytes) {
            RETURN_IF_ERROR(sink(at, bytes));
            offset = at + std::ssize(bytes);
            progress.Reach(offset);
            return absl::OkStatus();
          });
      if (!status.ok() && !absl::IsUnavailable(status.status())) return status.status();
      if (status.ok() && *status / 100 != 2) return Refusal(*status);
      if (offset <= start) {
        return absl::UnavailableError(Cat(
            "the download broke off at byte ", start, " of ", blob.bytes,
            status.ok() ? "" : Cat(" (", status.status().message(), ")"), "; run again to resume"));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Store(const std::string& file, const absl::StatusOr<Blob>& blob) const {
    const auto source = [&](int64_t offset, const HttpSink& sink) {
      return Transfer(file, *blob, offset, sink);
    };
    return WithContext(blob.ok() ? cache_.Add(commit_, file, *blob, source) : blob.status(), file);
  }

  absl::Status Fetch(const std::string& file) const { return Store(file, DescribeBlob(file)); }

  absl::StatusOr<bool> FetchIfPresent(const std::string& file) const {
    const absl::StatusOr<Blob> blob = DescribeBlob(file);
    const bool absent = absl::IsNotFound(blob.status());
    RETURN_IF_ERROR(absent ? cache_.MarkAbsent(commit_, file) : Store(file, blob));
    return !absent;
  }

  absl::Status FetchWeights() const {
    ASSIGN_OR_RETURN(const bool single, FetchIfPresent(kWeights));
    if (single) return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool sharded, FetchIfPresent(kShardIndex));
    if (!sharded) {
      return absl::NotFoundError(Cat("it has neither ", kWeights, " nor ", kShardIndex,
                                     "; only safetensors and GGUF weights can be loaded"));
    }
    ASSIGN_OR_RETURN(const auto shards, ReadShardNames(cache_.Snapshot(commit_) / kShardIndex));
    for (const std::string& shard : shards) RETURN_IF_ERROR(Fetch(shard));
    return absl::OkStatus();
  }

  const HubOptions& options_;
  const std::string repo_;
  const RepoCache cache_;
  const seconds patience_;
  std::string commit_;
};

// Asks briefly for the optional files that a usable snapshot may lack.
void CompleteFolder(const HubOptions& options, const std::string& repo, const std::string& commit) {
  if (HasOptionalFiles(RepoCache(options.cache, repo), commit)) return;
  const auto pulled = Download(options, repo, kPatienceWithCachedCopy).Run(commit, "");
  if (!pulled.ok()) LogWarning(Cat("using the cached ", repo, ": ", pulled.status().message()));
}

// The repository and the tag, which may be empty.
std::pair<std::string, std::string> SplitName(std::string_view name) {
  return absl::StrSplit(std::string(name), absl::MaxSplits(':', 1));
}

absl::StatusOr<fs::path> GetModel(const HubOptions& options, const std::string& name,
                                  const std::string& revision, bool prefer_cache) {
  if (!std::ranges::all_of(options.token, absl::ascii_isgraph)) {
    return InvalidArgument("HF_TOKEN has a space or a character that no token has");
  }
  const auto [repo, tag] = SplitName(name);
  const RepoCache cache(options.cache, repo);
  const std::optional<std::string> commit = cache.FindCommit(revision);
  if (commit && (prefer_cache || options.offline)) {
    if (tag.empty() && IsUsable(cache, *commit)) {
      if (!options.offline) CompleteFolder(options, repo, *commit);
      return cache.Snapshot(*commit);
    }
    if (const auto file = CachedGguf(cache, *commit, tag, options.offline)) return *file;
  }
  if (options.offline) {
    return absl::NotFoundError(Cat("revision ", revision, " is not whole in ",
                                   options.cache.string(), ", and HF_HUB_OFFLINE is set"));
  }
  return Download(options, repo, kPatience).Run(revision, tag);
}

}  // namespace

HubOptions HubOptions::FromEnvironment() {
  const std::string home = PathVariable("HF_HOME", CacheHome() + "/huggingface");
  HubOptions options{.endpoint = Variable("HF_ENDPOINT", "https://huggingface.co"),
                     .token = Variable("HF_TOKEN"),
                     .cache = PathVariable("HF_HUB_CACHE", home + "/hub")};
  options.endpoint.erase(options.endpoint.find_last_not_of('/') + 1);
  if (options.token.empty()) std::ifstream(home + "/token") >> options.token;
  absl::StripAsciiWhitespace(&options.token);
  const std::string offline = absl::AsciiStrToLower(Variable("HF_HUB_OFFLINE"));
  options.offline = offline == "1" || offline == "true" || offline == "yes" || offline == "on";
  return options;
}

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

}  // namespace reprise
