#include "engine/base/cpu_topology.h"

#include <sched.h>

#include <array>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "engine/base/status.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

using Mask = std::array<cpu_set_t, 8>;  // 8,192 CPUs, the most that Linux runs on.

fs::path FolderOf(int cpu, const fs::path& root) {
  return root / "sys/devices/system/cpu" / Cat("cpu", cpu);
}

// Such as "node1", or empty if the kernel has no NUMA.
std::string NodeOf(int cpu, const fs::path& root) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(FolderOf(cpu, root), ignored)) {
    std::string name = entry.path().filename();
    if (name.starts_with("node")) return name;
  }
  return "";
}

void SetAffinity(const Cpus& cpus) {
  if (cpus.empty()) return;
  Mask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof(mask), mask.data());
  sched_setaffinity(0, sizeof(mask), mask.data());
}

}  // namespace

Cpus AffinityOfThisThread() {
  Mask mask{};
  sched_getaffinity(0, sizeof(mask), mask.data());
  const size_t count = CPU_COUNT_S(sizeof(mask), mask.data());
  Cpus cpus;
  for (int cpu = 0; cpus.size() < count; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(mask), mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

int CountCores(const Cpus& cpus, const fs::path& root) {
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    std::string siblings = Cat(cpu);
    std::ifstream(FolderOf(cpu, root) / "topology/thread_siblings_list") >> siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

std::vector<Cpus> GroupByNode(const Cpus& cpus, const fs::path& root) {
  std::map<std::string, Cpus> by_name;
  for (const int cpu : cpus) by_name[NodeOf(cpu, root)].push_back(cpu);
  std::vector<Cpus> nodes;
  nodes.reserve(by_name.size());
  for (auto& [name, node] : by_name) nodes.push_back(std::move(node));
  return nodes;
}

ScopedAffinity::ScopedAffinity(const Cpus& cpus)
    : before_(cpus.empty() ? Cpus{} : AffinityOfThisThread()) {
  SetAffinity(cpus);
}

ScopedAffinity::~ScopedAffinity() { SetAffinity(before_); }

}  // namespace reprise
