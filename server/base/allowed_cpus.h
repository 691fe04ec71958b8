// How many cores this process may use, which is the default of --threads.
#pragma once

#include <filesystem>
#include <optional>

namespace reprise {

// The CPU quota of this process's cgroups, in CPUs and rounded up, or nullopt if there is none.
// `root` is the root of the file system, which tests replace.
std::optional<int> CgroupCpuLimit(const std::filesystem::path& root);

// The smaller of that quota and the number of physical cores in the affinity mask. The threads of
// a core share its arithmetic, and one that spins slows the other.
int AllowedCores();

}  // namespace reprise
