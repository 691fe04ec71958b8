#pragma once

#include <filesystem>
#include <optional>

namespace reprise {

// How many CPUs' worth of time this process's cgroups allow, rounded up. `root` stands for /.
std::optional<int> CgroupCpuLimit(const std::filesystem::path& root);

// The CPUs that affinity and cgroups allow this process.
int AllowedCpus();

}  // namespace reprise
