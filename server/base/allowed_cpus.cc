#include "server/base/allowed_cpus.h"

#include <algorithm>
#include <fstream>

#include "engine/base/cgroups.h"
#include "engine/base/cpu_topology.h"
#include "kernels/arithmetic.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// Cgroups v2 has "QUOTA PERIOD" in one file, and v1 has two files. "max" and -1 mean no limit.
std::optional<int> LimitOf(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  if (quota <= 0 || period <= 0) return std::nullopt;
  return CeilDiv(quota, period);
}

}  // namespace

std::optional<int> CgroupCpuLimit(const fs::path& root) {
  std::optional<int> least;
  for (const fs::path& group : CgroupFolders(root)) {
    if (const auto limit = LimitOf(group)) least = std::min(*limit, least.value_or(*limit));
  }
  return least;
}

int AllowedCores() {
  const int cores = std::max(1, CountCores(AffinityOfThisThread()));
  return std::min(cores, CgroupCpuLimit("/").value_or(cores));
}

}  // namespace reprise
