// One repository in the standard hub cache, which Python's huggingface_hub reads and writes too:
//
//   models--ORG--NAME/blobs/HASH             a file's contents, there only once whole and checked
//                     snapshots/COMMIT/FILE  a symbolic link to a blob
//                     .no_exist/COMMIT/FILE  says that the commit has no such file
//                     refs/REVISION          the commit that a branch or tag was last seen at
//                     .reprise/COMMIT        the commit's files, one a line; only Reprise uses it
//   .locks/models--ORG--NAME/HASH.lock       held with flock while the blob is written
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "server/hub/http.h"

namespace reprise {

// Whether `name` is a relative path that stays inside the folder it is joined to.
bool IsConfinedPath(std::string_view name);
bool IsCommit(std::string_view text);
bool IsBlobHash(std::string_view text);

struct Blob {
  std::string hash;  // SHA-256 of a large file; Git's SHA-1 of a small one.
  int64_t bytes = 0;
};

// Callers must first check file names, commits and hashes with the functions above.
class RepoCache {
 public:
  // Sends a blob's bytes to `sink`, starting at `offset` or earlier.
  using Source = std::function<absl::Status(int64_t offset, const HttpSink& sink)>;

  RepoCache(const std::filesystem::path& cache, const std::string& repo);

  std::optional<std::string> FindCommit(const std::string& revision) const;
  absl::Status SaveCommit(const std::string& revision, const std::string& commit) const;

  std::filesystem::path Snapshot(const std::string& commit) const;
  bool Has(const std::string& commit, const std::string& file) const;
  // Every file that the snapshot has, in its subfolders too.
  std::vector<std::string> Files(const std::string& commit) const;
  bool HasBlob(const Blob& blob) const;
  bool IsKnownAbsent(const std::string& commit, const std::string& file) const;
  absl::Status MarkAbsent(const std::string& commit, const std::string& file) const;

  // A listing has the names of all of a commit's files on the hub, whether they are cached or not.
  std::optional<std::vector<std::string>> FindListing(const std::string& commit) const;
  absl::Status SaveListing(const std::string& commit, const std::vector<std::string>& files) const;

  // Puts `file` in the snapshot. Resumes an earlier partial download, so `source` is asked only for
  // the missing bytes.
  absl::Status Add(const std::string& commit, const std::string& file, const Blob& blob,
                   const Source& source) const;
  // Undoes Add, for a blob that no other snapshot has.
  void Remove(const std::string& commit, const std::string& file, const Blob& blob) const;

 private:
  std::filesystem::path AbsenceMark(const std::string& commit, const std::string& file) const;

  std::filesystem::path root_;
  std::filesystem::path locks_;
};

}  // namespace reprise
