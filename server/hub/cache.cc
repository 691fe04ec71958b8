#include "server/hub/cache.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <memory>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/base/status.h"
#include "server/base/log.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr char kListings[] = ".reprise";
constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

absl::Status WriteStatus(const fs::path& path, std::error_code error) {
  if (!error) return absl::OkStatus();
  return absl::FailedPreconditionError(Cat("cannot write ", path.string(), ": ", error.message(),
                                           "; HF_HOME chooses another place for the cache"));
}

absl::Status LastWriteError(const fs::path& path) {
  return WriteStatus(path, {errno, std::generic_category()});
}

absl::Status MakeParent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  return WriteStatus(path.parent_path(), error);
}

absl::Status Rename(const fs::path& from, const fs::path& to) {
  return rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : LastWriteError(to);
}

// -1 if there is no such file.
int64_t FileBytes(const fs::path& path) {
  std::error_code error;
  return static_cast<int64_t>(fs::file_size(path, error));
}

// Opens or creates `path`, and keeps it open while `use` runs.
absl::Status WithFile(const fs::path& path, const std::function<absl::Status(int)>& use) {
  RETURN_IF_ERROR(MakeParent(path));
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0) return LastWriteError(path);
  const absl::Cleanup closer = [file] { close(file); };
  return use(file);
}

absl::Status WriteAt(int file, const fs::path& path, int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file, bytes.data(), bytes.size(), offset);
    if (written < 0) return LastWriteError(path);
    bytes.remove_prefix(written);
    offset += written;
  }
  return absl::OkStatus();
}

// Writes the file atomically: a reader sees either the old contents or the new.
absl::Status ReplaceFile(const fs::path& path, std::string_view contents) {
  const fs::path partial = Cat(path.string(), ".", getpid(), ".incomplete");
  RETURN_IF_ERROR(WithFile(partial, [&](int file) { return WriteAt(file, partial, 0, contents); }));
  return Rename(partial, path);
}

// Hashes the file at `path` with the algorithm of the blob's own hash.
std::string HashLike(const Blob& blob, const fs::path& path) {
  const bool is_git = blob.hash.size() == kSha1Digits;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit(hash.get(), is_git ? EVP_sha1() : EVP_sha256());
  if (is_git) {
    const std::string header = Cat("blob ", blob.bytes);
    EVP_DigestUpdate(hash.get(), header.c_str(), header.size() + 1);
  }
  std::ifstream file(path, std::ios::binary);
  std::vector<char> piece(1 << 20);
  while (file.read(piece.data(), std::ssize(piece)).gcount() > 0) {
    EVP_DigestUpdate(hash.get(), piece.data(), file.gcount());
  }
  std::string digest(blob.hash.size() / 2, 0);
  EVP_DigestFinal(hash.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return absl::BytesToHexString(digest);
}

absl::Status CheckRoom(const fs::path& folder, int64_t bytes) {
  std::error_code error;
  const uintmax_t free = fs::space(folder, error).available;
  if (free >= static_cast<uintmax_t>(bytes)) return absl::OkStatus();
  return absl::ResourceExhaustedError(Cat("needs ", bytes, " more bytes, and ", folder.string(),
                                          " has ", free, " free; make room or set HF_HOME"));
}

// Downloads the rest of the file at `partial`. If the checksum is then wrong, deletes the file and
// returns DATA_LOSS.
absl::Status CompletePartialFile(const fs::path& partial, const Blob& blob,
                                 const RepoCache::Source& source) {
  RETURN_IF_ERROR(WithFile(partial, [&](int file) {
    const int64_t have = FileBytes(partial);
    if (have >= blob.bytes) return absl::OkStatus();
    RETURN_IF_ERROR(CheckRoom(partial.parent_path(), blob.bytes - have));
    RETURN_IF_ERROR(source(have, [&](int64_t offset, std::string_view bytes) {
      if (offset + std::ssize(bytes) <= blob.bytes) return WriteAt(file, partial, offset, bytes);
      return absl::DataLossError(Cat("the hub sent more than the stated ", blob.bytes, " bytes"));
    }));
    return fsync(file) == 0 ? absl::OkStatus() : LastWriteError(partial);
  }));
  const std::string hash = HashLike(blob, partial);
  if (hash == blob.hash) return absl::OkStatus();
  const int64_t bytes = FileBytes(partial);
  unlink(partial.c_str());
  return absl::DataLossError(Cat("expected ", blob.bytes, " bytes with checksum ", blob.hash,
                                 ", got ", bytes, " with ", hash, "; try again"));
}

absl::Status StoreBlob(const fs::path& path, const Blob& blob, const RepoCache::Source& source) {
  if (FileBytes(path) == blob.bytes) return absl::OkStatus();
  const fs::path partial = path.string() + ".incomplete";
  const bool resumed = FileBytes(partial) > 0;
  absl::Status status = CompletePartialFile(partial, blob, source);
  // The bad bytes may have come from the earlier attempt, so try once more from the start.
  if (resumed && absl::IsDataLoss(status)) status = CompletePartialFile(partial, blob, source);
  RETURN_IF_ERROR(status);
  return Rename(partial, path);
}

absl::Status Lock(int file, const fs::path& path) {
  if (flock(file, LOCK_EX | LOCK_NB) == 0) return absl::OkStatus();
  LogInfo(Cat("waiting for another download to release ", path.string()));
  return flock(file, LOCK_EX) == 0 ? absl::OkStatus() : LastWriteError(path);
}

}  // namespace

bool IsConfinedPath(std::string_view name) {
  if (std::ranges::any_of(name, absl::ascii_iscntrl)) return false;
  const std::vector<std::string> parts = absl::StrSplit(std::string(name), '/');
  return std::ranges::none_of(
      parts, [](const std::string& part) { return part.empty() || part == "." || part == ".."; });
}

bool IsCommit(std::string_view text) { return IsHex(text, kSha1Digits); }

bool IsBlobHash(std::string_view text) {
  return IsHex(text, kSha1Digits) || IsHex(text, kSha256Digits);
}

RepoCache::RepoCache(const fs::path& cache, const std::string& repo)
    : root_(cache / Cat("models--", absl::StrReplaceAll(repo, {{"/", "--"}}))),
      locks_(cache / ".locks" / root_.filename()) {}

std::optional<std::string> RepoCache::FindCommit(const std::string& revision) const {
  std::string commit = revision;
  if (!IsCommit(commit)) std::ifstream(root_ / "refs" / revision) >> commit;
  return IsCommit(commit) ? std::optional(commit) : std::nullopt;
}

absl::Status RepoCache::SaveCommit(const std::string& revision, const std::string& commit) const {
  if (FindCommit(revision) == commit) return absl::OkStatus();
  return ReplaceFile(root_ / "refs" / revision, commit);
}

fs::path RepoCache::Snapshot(const std::string& commit) const {
  return root_ / "snapshots" / commit;
}

fs::path RepoCache::AbsenceMark(const std::string& commit, const std::string& file) const {
  return root_ / ".no_exist" / commit / file;
}

bool RepoCache::Has(const std::string& commit, const std::string& file) const {
  return FileBytes(Snapshot(commit) / file) >= 0;
}

std::vector<std::string> RepoCache::Files(const std::string& commit) const {
  const fs::path snapshot = Snapshot(commit);
  std::vector<std::string> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(snapshot, error), end; entry != end;
       entry.increment(error)) {
    if (FileBytes(*entry) >= 0) files.push_back(entry->path().lexically_relative(snapshot));
  }
  return files;
}

bool RepoCache::HasBlob(const Blob& blob) const {
  return FileBytes(root_ / "blobs" / blob.hash) == blob.bytes;
}

bool RepoCache::IsKnownAbsent(const std::string& commit, const std::string& file) const {
  return FileBytes(AbsenceMark(commit, file)) >= 0;
}

absl::Status RepoCache::MarkAbsent(const std::string& commit, const std::string& file) const {
  return IsKnownAbsent(commit, file) ? absl::OkStatus()
                                     : ReplaceFile(AbsenceMark(commit, file), "");
}

std::optional<std::vector<std::string>> RepoCache::FindListing(const std::string& commit) const {
  std::ifstream lines(root_ / kListings / commit);
  if (!lines) return std::nullopt;
  std::vector<std::string> files;
  for (std::string file; std::getline(lines, file);) files.push_back(file);
  return files;
}

absl::Status RepoCache::SaveListing(const std::string& commit,
                                    const std::vector<std::string>& files) const {
  if (FindListing(commit) == files) return absl::OkStatus();
  return ReplaceFile(root_ / kListings / commit, absl::StrJoin(files, "\n"));
}

absl::Status RepoCache::Add(const std::string& commit, const std::string& file, const Blob& blob,
                            const Source& source) const {
  const fs::path link = Snapshot(commit) / file;
  if (FileBytes(link) == blob.bytes) return absl::OkStatus();
  const fs::path lock_path = locks_ / (blob.hash + ".lock");
  return WithFile(lock_path, [&](int lock) {
    RETURN_IF_ERROR(Lock(lock, lock_path));
    const fs::path blob_path = root_ / "blobs" / blob.hash;
    RETURN_IF_ERROR(StoreBlob(blob_path, blob, source));
    unlink(AbsenceMark(commit, file).c_str());
    if (FileBytes(link) == blob.bytes) return absl::OkStatus();
    RETURN_IF_ERROR(MakeParent(link));
    unlink(link.c_str());
    std::error_code error;
    fs::create_symlink(blob_path.lexically_relative(link.parent_path()), link, error);
    return WriteStatus(link, error);
  });
}

void RepoCache::Remove(const std::string& commit, const std::string& file, const Blob& blob) const {
  unlink((Snapshot(commit) / file).c_str());
  unlink((root_ / "blobs" / blob.hash).c_str());
}

}  // namespace reprise
