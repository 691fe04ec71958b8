#include "engine/checkpoint/stored_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <utility>

#include "engine/base/status.h"

namespace reprise {

static_assert(std::endian::native == std::endian::little, "as safetensors and GGUF files are");

absl::StatusOr<std::shared_ptr<const StoredFile>> StoredFile::Open(
    const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), path.string());
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, path.string());
  return std::shared_ptr<const StoredFile>(new StoredFile(path.string(), descriptor, size));
}

StoredFile::StoredFile(std::string path, int descriptor, int64_t size)
    : path_(std::move(path)), descriptor_(descriptor), size_(size) {}

StoredFile::StoredFile(std::string path, std::string_view start, int64_t size)
    : path_(std::move(path)), start_(start), size_(size) {}

StoredFile::~StoredFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status StoredFile::Read(int64_t offset, std::span<std::byte> out) const {
  if (descriptor_ < 0) {
    if (offset + std::ssize(out) > readable_bytes()) {
      return absl::OutOfRangeError(Cat(path_, ": only ", start_.size(), " bytes are at hand"));
    }
    std::copy_n(start_.data() + offset, out.size(), reinterpret_cast<char*>(out.data()));
    return absl::OkStatus();
  }
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return absl::ErrnoToStatus(errno, path_);
    if (count == 0) return absl::DataLossError(Cat(path_, ": it shrank while it was being read"));
    offset += count;
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> StoredFile::ReadString(int64_t offset, int64_t bytes) const {
  if (offset + bytes > size_) {
    return absl::DataLossError(Cat(path_, ": truncated: expected at least ", offset + bytes,
                                   " bytes, found ", size_, "; download it again"));
  }
  std::string text(bytes, '\0');
  RETURN_IF_ERROR(Read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::StatusOr<std::shared_ptr<const char>> StoredFile::Map() const {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the caller has the size.
  if (descriptor_ < 0 || size_ == 0) return std::shared_ptr<const char>(start_.data(), [](auto) {});
  void* start = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, Cat(path_, ": cannot map it"));
  return std::shared_ptr<const char>(static_cast<const char*>(start),
                                     [start, size = size_](auto) { munmap(start, size); });
}

}  // namespace reprise
