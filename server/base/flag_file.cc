#include "server/base/flag_file.h"

#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "engine/base/file.h"
#include "engine/base/mutex.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

// The paths that this process has read.
struct ReadHistory {
  Mutex mutex;
  std::map<std::string, std::string> pipe_texts ABSL_GUARDED_BY(mutex);
  std::set<std::string> regular_files ABSL_GUARDED_BY(mutex);
};

}  // namespace

// Reads in chunks up to a limit, because a pipe has no size and /dev/zero has no end.
absl::StatusOr<std::string> ReadToEnd(std::istream& stream, const std::string& name) {
  constexpr size_t kMaxMebibytes = 32;
  std::string text;
  for (std::array<char, 1 << 14> chunk{}; stream.good();) {
    stream.read(chunk.data(), chunk.size());
    text.append(chunk.data(), stream.gcount());
    if (text.size() > kMaxMebibytes << 20) {
      return InvalidArgument(name, ": larger than the limit of ", kMaxMebibytes, " MiB");
    }
  }
  if (!stream.eof()) return absl::ErrnoToStatus(errno != 0 ? errno : EIO, name);
  return text;
}

absl::StatusOr<std::string> ReadFlagFile(const std::string& path) {
  static ReadHistory history;
  const MutexLock lock(history.mutex);
  if (const auto pipe = history.pipe_texts.find(path); pipe != history.pipe_texts.end()) {
    return pipe->second;
  }
  std::error_code error;
  const bool is_pipe = std::filesystem::is_other(path, error);
  // A pipe that has replaced a file may never get a writer, and would block a reload for ever.
  if (is_pipe && history.regular_files.contains(path)) {
    return InvalidArgument(path, ": it is no longer a file");
  }
  std::ifstream stream(path, std::ios::binary);
  ASSIGN_OR_RETURN(std::string text, ReadToEnd(stream, path));
  RETURN_IF_ERROR(RefuseLfsPointer(path, text));
  if (is_pipe) {
    history.pipe_texts[path] = text;
  } else {
    history.regular_files.insert(path);
  }
  return text;
}

}  // namespace reprise
