#include "engine/base/available_memory.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "engine/base/cgroups.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// What one version of cgroups calls its two files, and two keys in memory.stat.
struct CgroupNames {
  std::string_view limit, usage, active_files, inactive_files;
};

constexpr CgroupNames kCgroupVersions[] = {
    {"memory.max", "memory.current", "active_file", "inactive_file"},
    {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"},
};

// The number after the word `key` in a file. With no key, the number that starts the file.
std::optional<int64_t> ReadNumber(const fs::path& path, std::string_view key = "") {
  std::ifstream file(path);
  std::string word;
  while (word != key && file >> word) {
  }
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

int64_t RoomInGroup(const fs::path& folder, const CgroupNames& names) {
  const std::optional<int64_t> limit = ReadNumber(folder / names.limit);
  if (!limit) return std::numeric_limits<int64_t>::max();
  const int64_t used = ReadNumber(folder / names.usage).value_or(0) -
                       ReadNumber(folder / "memory.stat", names.active_files).value_or(0) -
                       ReadNumber(folder / "memory.stat", names.inactive_files).value_or(0);
  return *limit - std::clamp<int64_t>(used, 0, *limit);
}

}  // namespace

absl::StatusOr<int64_t> AvailableMemory(const fs::path& root) {
  const fs::path meminfo = root / "proc/meminfo";
  const std::optional<int64_t> kibibytes = ReadNumber(meminfo, "MemAvailable:");
  if (!kibibytes) {
    return absl::UnavailableError(
        Cat("expected MemAvailable in ", meminfo.string(), ", and found none; mount /proc"));
  }
  int64_t available = *kibibytes * 1024;
  for (const fs::path& folder : CgroupFolders(root)) {
    for (const CgroupNames& names : kCgroupVersions) {
      available = std::min(available, RoomInGroup(folder, names));
    }
  }
  return available;
}

}  // namespace reprise
