// Which CPUs a thread may use, and how they make up cores and NUMA nodes. A CPU is what Linux calls
// one: a hardware thread. `root` is the folder that holds sys/, which tests replace.
#pragma once

#include <filesystem>
#include <vector>

namespace reprise {

using Cpus = std::vector<int>;  // In rising order.

// The calling thread's affinity mask.
Cpus AffinityOfThisThread();

// How many physical cores have one of `cpus`. A CPU that Linux does not describe counts as a core.
int CountCores(const Cpus& cpus, const std::filesystem::path& root = "/");

// `cpus`, with one entry for each NUMA node that has any of them.
std::vector<Cpus> GroupByNode(const Cpus& cpus, const std::filesystem::path& root = "/");

// Keeps the calling thread on `cpus` while it lives. Linux puts a page on the node of the thread
// that first touches it. Nothing changes if `cpus` is empty or Linux refuses, which costs only
// speed.
class ScopedAffinity {
 public:
  explicit ScopedAffinity(const Cpus& cpus);
  ScopedAffinity(const ScopedAffinity&) = delete;
  ScopedAffinity& operator=(const ScopedAffinity&) = delete;
  ~ScopedAffinity();

 private:
  Cpus before_;
};

}  // namespace reprise
