#include "engine/base/cgroups.h"

#include <fstream>
#include <string>

#include "absl/strings/str_split.h"

namespace reprise {

std::vector<std::filesystem::path> CgroupFolders(const std::filesystem::path& root) {
  std::vector<std::filesystem::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // ID:CONTROLLERS:PATH
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    std::filesystem::path folder = root / "sys/fs/cgroup" / fields[1];
    for (const std::filesystem::path& part : std::filesystem::path(fields[2])) {
      folders.push_back(folder /= part.relative_path());
    }
  }
  return folders;
}

}  // namespace reprise
