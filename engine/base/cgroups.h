#pragma once

#include <filesystem>
#include <vector>

namespace reprise {

// The folders of this process's control groups, v1 and v2, and of all above them, whose limits hold
// too. Some may not exist: a container can see its own group at the mount and nothing below it.
// `root` holds proc/ and sys/.
std::vector<std::filesystem::path> CgroupFolders(const std::filesystem::path& root);

}  // namespace reprise
