#include "server/base/flag_file.h"

#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <set>

#include "engine/base/file.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

// A stream has no size to ask for, and /dev/zero has no end.
absl::StatusOr<std::string> ReadToEnd(const std::string& path) {
  constexpr size_t kMaxMebibytes = 32;
  std::ifstream stream(path, std::ios::binary);
  std::string text;
  for (std::array<char, 1 << 14> chunk{}; stream.good();) {
    stream.read(chunk.data(), chunk.size());
    text.append(chunk.data(), stream.gcount());
    if (text.size() > kMaxMebibytes << 20) {
      return InvalidArgument(path, ": larger than the limit of ", kMaxMebibytes, " MiB");
    }
  }
  if (!stream.eof()) return absl::ErrnoToStatus(errno != 0 ? errno : EIO, path);
  RETURN_IF_ERROR(RefuseLfsPointer(path, text));
  return text;
}

}  // namespace

absl::StatusOr<std::string> ReadFlagFile(const std::string& path) {
  static std::mutex mutex;
  static std::map<std::string, std::string> pipes;
  static std::set<std::string> files;
  const std::lock_guard lock(mutex);
  if (const auto pipe = pipes.find(path); pipe != pipes.end()) return pipe->second;
  std::error_code error;
  const bool is_pipe = std::filesystem::is_other(path, error);
  // Nobody may ever write to it, and a server must not wait for that.
  if (is_pipe && files.contains(path)) return InvalidArgument(path, ": it is no longer a file");
  ASSIGN_OR_RETURN(std::string text, ReadToEnd(path));
  if (is_pipe) {
    pipes[path] = text;
  } else {
    files.insert(path);
  }
  return text;
}

}  // namespace reprise
