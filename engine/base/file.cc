#include "engine/base/file.h"

#include <cerrno>
#include <fstream>

#include "engine/base/status.h"
#include "nlohmann/json.hpp"

namespace reprise {

bool NothingExistsAt(const std::filesystem::path& path) {
  std::error_code error;
  return !std::filesystem::exists(std::filesystem::symlink_status(path, error));
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  constexpr uintmax_t kMaxMebibytes = 256;
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), path.string());
  if (size > kMaxMebibytes << 20) {
    return InvalidArgument(path.string(), ": larger than the limit of ", kMaxMebibytes, " MiB");
  }
  std::string contents(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(contents.data(), size)) {
    return absl::ErrnoToStatus(errno != 0 ? errno : EIO, path.string());
  }
  RETURN_IF_ERROR(RefuseLfsPointer(path, contents));
  return contents;
}

absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  try {
    nlohmann::json json = nlohmann::json::parse(text);
    if (json.is_object()) return json;
    return InvalidArgument(path.string(), ": expected a JSON object, found ", json.type_name());
  } catch (const nlohmann::json::exception& error) {
    return InvalidArgument(path.string(), ": not valid JSON: ", error.what());
  }
}

absl::Status RefuseLfsPointer(const std::filesystem::path& path, std::string_view head) {
  if (!head.starts_with("version https://git-lfs")) return absl::OkStatus();
  return InvalidArgument(path.string(), ": a Git LFS pointer, not the file; run `git lfs pull`");
}

}  // namespace reprise
