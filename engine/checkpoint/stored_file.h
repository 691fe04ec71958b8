// Reading a file of weights, or the downloaded start of one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace reprise {

// An open file. Any number of threads may read it at once, and every error includes its path.
class StoredFile {
 public:
  static absl::StatusOr<std::shared_ptr<const StoredFile>> Open(const std::filesystem::path& path);
  // Stands for a file of `size` bytes that begins with `start`, which must outlive the object.
  // Reading past `start` is an error.
  StoredFile(std::string path, std::string_view start, int64_t size);
  StoredFile(const StoredFile&) = delete;
  StoredFile& operator=(const StoredFile&) = delete;
  ~StoredFile();

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }
  // Less than size() if only the start of the file is available.
  int64_t readable_bytes() const { return descriptor_ < 0 ? std::ssize(start_) : size_; }

  // The range must lie within size(). Uses pread and not mmap, so that weights that a back end has
  // copied are not resident twice, and a file that shrinks gives an error instead of SIGBUS.
  absl::Status Read(int64_t offset, std::span<std::byte> out) const;
  absl::StatusOr<std::string> ReadString(int64_t offset, int64_t bytes) const;

  // The readable bytes, mapped for as long as the result lives.
  absl::StatusOr<std::shared_ptr<const char>> Map() const;

 private:
  StoredFile(std::string path, int descriptor, int64_t size);

  std::string path_;
  int descriptor_ = -1;
  std::string_view start_;  // If there is no descriptor.
  int64_t size_;
};

}  // namespace reprise
