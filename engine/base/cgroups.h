// Finds the Linux control groups that limit this process.
#pragma once

#include <filesystem>
#include <vector>

namespace reprise {

// The folders of this process's control groups (v1 and v2) and of their ancestors, whose limits
// also apply. Some may not exist, because a container can see its own group at the mount point,
// with no folders below. `root` is the folder that holds proc/ and sys/.
std::vector<std::filesystem::path> CgroupFolders(const std::filesystem::path& root);

}  // namespace reprise
