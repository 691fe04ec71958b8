#include "server/base/allowed_cpus.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "engine/base/cgroups.h"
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

int AllowedCpus() {
  std::array<cpu_set_t, 8> mask{};  // 8,192 CPUs, the most that Linux runs on.
  sched_getaffinity(0, sizeof(mask), mask.data());
  const int cpus = std::max(1, CPU_COUNT_S(sizeof(mask), mask.data()));
  return std::min(cpus, CgroupCpuLimit("/").value_or(cpus));
}

}  // namespace reprise
