#include "server/hub/download.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/checkpoint/adapter_config.h"
#include "engine/checkpoint/folder_files.h"
#include "engine/checkpoint/stored_file.h"
#include "engine/models/families.h"
#include "engine/tokenizer/tokenizer_file_names.h"
#include "nlohmann/json.hpp"
#include "server/base/log.h"
#include "server/hub/gguf_files.h"
#include "server/hub/header_check.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using std::chrono::seconds;

// A header's length is not known in advance, so the fetched prefix of a file starts at this size
// and doubles. A file of at most this size is fetched whole.
constexpr int64_t kFirstHeaderBytes = 1 << 20;

// Logs how a download is going, every few seconds.
class Progress {
 public:
  Progress(std::string file, int64_t total, int64_t start)
      : file_(std::move(file)), total_(total), logged_bytes_(start) {
    LogInfo(Cat("downloading ", file_, ", ", total, " bytes",
                start > 0 ? Cat(", resuming at byte ", start) : ""));
  }

  void Update(int64_t bytes) {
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

}  // namespace

std::vector<std::string> OptionalFiles() {
  std::vector<std::string> files = {kGenerationConfigFile, kModelOptFile};
  files.insert(files.end(), kOptionalTokenizerFiles.begin(), kOptionalTokenizerFiles.end());
  files.insert(files.end(), kEmbeddingFiles.begin(), kEmbeddingFiles.end());
  return files;
}

absl::StatusOr<std::vector<std::string>> ReadShardNames(const fs::path& index_path) {
  ASSIGN_OR_RETURN(nlohmann::json index, ReadJsonObject(index_path));
  std::set<std::string> names;
  for (const nlohmann::json& name : index["weight_map"]) {
    if (!name.is_string() || !IsConfinedPath(name.get_ref<const std::string&>())) {
      return InvalidArgument(kShardIndexFile,
                             " must name files inside the model's folder, and has ",
                             name.is_string() ? name.dump() : name.type_name());
    }
    names.insert(name.get<std::string>());
  }
  if (names.empty()) return InvalidArgument(kShardIndexFile, " has no weight_map");
  return std::vector(names.begin(), names.end());
}

Download::Download(const HubOptions& options, const std::string& repo)
    : hub_(options, repo), cache_(options.cache, repo) {}

absl::StatusOr<fs::path> Download::Run(const std::string& revision, const std::string& tag) {
  if (!tag.empty()) {
    ASSIGN_OR_RETURN(const Listing listing, hub_.List(revision));
    return PullGguf(revision, listing, tag);
  }
  absl::StatusOr<fs::path> folder = PullFolder(revision);
  const bool lacks_file = absl::IsNotFound(folder.status());
  if (!lacks_file && !absl::IsInvalidArgument(folder.status())) return folder;
  // A repository of GGUF files may keep the config.json of the model that they were made from.
  const absl::StatusOr<Listing> listing = hub_.List(revision);
  if (lacks_file && absl::IsUnavailable(listing.status())) {
    return WithContext(listing.status(),
                       Cat(folder.status().message(), "; looking for GGUF files instead"));
  }
  if (!listing.ok()) return folder;
  if (listing->HasOnlyGguf()) return PullGguf(revision, *listing, tag);
  if (listing->Has(kAdapterConfigFile) && !listing->Has(kConfigFile)) {
    return InvalidArgument(kAdapterRefusal);
  }
  return folder;
}

absl::StatusOr<fs::path> Download::PullAdapter(const std::string& revision) {
  ASSIGN_OR_RETURN(commit_, hub_.ResolveCommit(revision, kAdapterConfigFile));
  RETURN_IF_ERROR(Fetch(kAdapterConfigFile));
  RETURN_IF_ERROR(AdapterConfig::Read(cache_.Snapshot(commit_)).status());
  RETURN_IF_ERROR(Fetch(kAdapterWeightsFiles.front()));
  RETURN_IF_ERROR(MoveRef(revision));
  return cache_.Snapshot(commit_);
}

absl::Status Download::FetchOptionalFiles(const std::string& commit) {
  commit_ = commit;
  RETURN_IF_ERROR(RefuseAdapter());
  for (const std::string& file : OptionalFiles()) RETURN_IF_ERROR(FetchIfPresent(file).status());
  return absl::OkStatus();
}

absl::StatusOr<fs::path> Download::PullFolder(const std::string& revision) {
  ASSIGN_OR_RETURN(commit_, hub_.ResolveCommit(revision, kConfigFile));
  fs::path folder = cache_.Snapshot(commit_);
  RETURN_IF_ERROR(Fetch(kConfigFile));
  RETURN_IF_ERROR(ReadModelConfig(FamilyFormats(), folder).status());
  RETURN_IF_ERROR(FetchOptionalFiles(commit_));
  // Again, because ModelOpt's settings may be in one of those files.
  RETURN_IF_ERROR(ReadModelConfig(FamilyFormats(), folder).status());
  RETURN_IF_ERROR(Fetch(kTokenizerFile));
  ASSIGN_OR_RETURN(const std::vector<std::string> weights, FindWeightFiles());
  RETURN_IF_ERROR(FetchWeights(weights, std::bind_front(CheckFolderHeaders, folder)));
  RETURN_IF_ERROR(MoveRef(revision));
  return folder;
}

absl::StatusOr<fs::path> Download::PullGguf(const std::string& revision, const Listing& listing,
                                            const std::string& tag) {
  commit_ = listing.commit;
  ASSIGN_OR_RETURN(const std::vector<std::string> files, ChooseGguf(listing.files, tag));
  for (const std::string& file : files) {
    if (!listing.Has(file)) return absl::NotFoundError(Cat("it lacks the part ", file));
  }
  RETURN_IF_ERROR(FetchWeights(files, CheckGgufHeaders));
  RETURN_IF_ERROR(cache_.SaveListing(commit_, listing.files));
  RETURN_IF_ERROR(MoveRef(revision));
  return cache_.Snapshot(commit_) / files.front();
}

// Fails if the commit holds a PEFT adapter. The adapter's configuration stays in the cache, so that
// an offline start refuses the model too.
absl::Status Download::RefuseAdapter() {
  ASSIGN_OR_RETURN(const bool has_config, FetchIfPresent(kAdapterConfigFile));
  if (!has_config) return absl::OkStatus();
  for (const char* file : kAdapterWeightsFiles) {
    ASSIGN_OR_RETURN(const std::optional<Blob> weights, DescribeIfPresent(file));
    if (weights) return InvalidArgument(kAdapterRefusal);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> Download::FindWeightFiles() {
  ASSIGN_OR_RETURN(const std::optional<Blob> single, DescribeIfPresent(kWeightsFile));
  if (single) return std::vector<std::string>{kWeightsFile};
  ASSIGN_OR_RETURN(const bool is_sharded, FetchIfPresent(kShardIndexFile));
  if (is_sharded) return ReadShardNames(cache_.Snapshot(commit_) / kShardIndexFile);
  return absl::NotFoundError(Cat("it has neither ", kWeightsFile, " nor ", kShardIndexFile,
                                 "; only safetensors and GGUF weights can be loaded"));
}

absl::Status Download::FetchWeights(const std::vector<std::string>& files,
                                    const HeaderCheck& check) {
  std::vector<Blob> blobs;
  std::vector<FileStart> headers;
  std::vector<size_t> new_files;
  for (const std::string& file : files) {
    const absl::StatusOr<Blob> blob = hub_.Describe(commit_, file);
    RETURN_IF_ERROR(WithContext(blob.status(), file));
    if (!cache_.Has(commit_, file) && !cache_.HasBlob(*blob)) new_files.push_back(blobs.size());
    blobs.push_back(*blob);
    ASSIGN_OR_RETURN(headers.emplace_back(), FetchHeader(file, *blob));
  }
  if (absl::Status refusal = check(headers); !refusal.ok()) {
    for (const size_t i : new_files) cache_.Remove(commit_, files[i], blobs[i]);
    return refusal;
  }
  headers.clear();
  for (size_t i = 0; i < files.size(); ++i) RETURN_IF_ERROR(Store(files[i], blobs[i]));
  return absl::OkStatus();
}

absl::StatusOr<FileStart> Download::FetchHeader(const std::string& file, const Blob& blob) {
  std::shared_ptr<const StoredFile> cached;
  if (blob.bytes <= kFirstHeaderBytes || cache_.HasBlob(blob) || cache_.Has(commit_, file)) {
    RETURN_IF_ERROR(Store(file, blob));
    ASSIGN_OR_RETURN(cached, StoredFile::Open(cache_.Snapshot(commit_) / file));
  }
  FileStart start{.path = file, .size = blob.bytes};
  const auto keep = [&](int64_t offset, std::string_view bytes) {
    if (offset + std::ssize(bytes) > blob.bytes) {
      return absl::DataLossError(Cat("the hub sent more than the stated ", blob.bytes, " bytes"));
    }
    start.bytes.replace(offset, bytes.size(), bytes);
    return absl::OkStatus();
  };
  do {
    const int64_t have = std::ssize(start.bytes);
    const int64_t end = std::min(std::max(kFirstHeaderBytes, 2 * have), blob.bytes);
    if (cached != nullptr) {
      ASSIGN_OR_RETURN(start.bytes, cached->ReadString(0, end));
    } else {
      RETURN_IF_ERROR(WithContext(hub_.Transfer(commit_, file, blob, have, end, keep), file));
    }
  } while (std::ssize(start.bytes) < blob.bytes && EndsInHeader(start.bytes));
  return start;
}

// Points `revision` at the new commit. First links the old commit's cached files, such as other
// GGUF models, into the new snapshot, unless the new commit has changed them.
absl::Status Download::MoveRef(const std::string& revision) {
  if (const auto old = cache_.FindCommit(revision); old && old != commit_) {
    for (const std::string& file : cache_.Files(*old)) {
      if (cache_.Has(commit_, file)) continue;
      const absl::StatusOr<Blob> blob = hub_.Describe(commit_, file);
      if (absl::IsUnavailable(blob.status())) return WithContext(blob.status(), file);
      if (blob.ok() && cache_.HasBlob(*blob)) RETURN_IF_ERROR(Store(file, *blob));
    }
  }
  return cache_.SaveCommit(revision, commit_);
}

absl::StatusOr<std::optional<Blob>> Download::DescribeIfPresent(const std::string& file) {
  const absl::StatusOr<Blob> blob = hub_.Describe(commit_, file);
  if (blob.ok()) return *blob;
  if (!absl::IsNotFound(blob.status())) return WithContext(blob.status(), file);
  RETURN_IF_ERROR(cache_.MarkAbsent(commit_, file));
  return std::nullopt;
}

absl::StatusOr<bool> Download::FetchIfPresent(const std::string& file) {
  ASSIGN_OR_RETURN(const std::optional<Blob> blob, DescribeIfPresent(file));
  if (blob) RETURN_IF_ERROR(Store(file, *blob));
  return blob.has_value();
}

absl::Status Download::Fetch(const std::string& file) {
  const absl::StatusOr<Blob> blob = hub_.Describe(commit_, file);
  return blob.ok() ? Store(file, *blob) : WithContext(blob.status(), file);
}

absl::Status Download::Store(const std::string& file, const Blob& blob) {
  const auto source = [&](int64_t start, const HttpSink& sink) {
    Progress progress(file, blob.bytes, start);
    return hub_.Transfer(commit_, file, blob, start, blob.bytes,
                         [&](int64_t offset, std::string_view bytes) {
                           progress.Update(offset + std::ssize(bytes));
                           return sink(offset, bytes);
                         });
  };
  return WithContext(cache_.Add(commit_, file, blob, source), file);
}

}  // namespace reprise
