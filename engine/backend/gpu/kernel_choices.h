// Autotuning: chooses, by timing them on the card, among kernels that do the same job.
//
// A candidate may replace the baseline (the default kernel) only if it gives the baseline's bits on
// that card, so no choice can change an answer. The fastest such candidate is chosen, and
// remembered in a cache file. Nothing here depends on the kind of GPU.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace reprise {

// The ways to do one job. Candidate 0 is the baseline, and the most promising should follow it.
struct Candidates {
  std::vector<std::string> names;
  Work work;
  // Runs a candidate on fixed inputs, and hashes its results. UNIMPLEMENTED if it cannot run on
  // this card.
  std::function<absl::StatusOr<uint64_t>(int candidate)> digest;
  // The time of one run. Called only after `digest`.
  std::function<absl::StatusOr<double>(int candidate)> microseconds;
  int runs_per_timing = 1;  // How often a call of `microseconds` runs the job.
};

// Whether the program is a model whose weights overflow a cache of this size. Timing a smaller
// model, or one of the single ops that `verify` compiles, would measure the cache instead of
// memory.
bool IsWorthTiming(const Program& program, int64_t cache_bytes);

class KernelChoices {
 public:
  // With an empty `file`, nothing is saved. The file is ignored, and later replaced, if it is
  // damaged or was written for another `platform` (card, driver, libraries and build).
  KernelChoices(std::filesystem::path file, std::string platform, const BackendOptions& options);

  bool Knows(const KernelJob& job) const { return choices_.contains(Key(job)); }

  // Allows the next `jobs` calls of Choose to time candidates, within one budget of the card's
  // time. What a job leaves of its share goes to the rest, so the quickest should come first. With
  // 0 jobs, nothing is timed.
  void AllowTiming(int jobs);

  // Returns the index of the remembered candidate if it still gives the baseline's bits. Otherwise
  // returns the fastest candidate if timing is allowed, or else the baseline.
  absl::StatusOr<int> Choose(const KernelJob& job, const Candidates& candidates);

  // Whether Choose has timed anything since the last Save.
  bool has_unsaved_choices() const { return has_unsaved_choices_; }
  // Writes the file. A failure only logs a warning.
  void Save(const CardLimits& limits);

  KernelReport Report(std::span<const KernelJob> jobs) const;

 private:
  std::string Key(const KernelJob& job) const;
  absl::StatusOr<bool> MayReplaceBaseline(const KernelJob& job, const Candidates& candidates,
                                          int candidate, uint64_t baseline_digest) const;
  absl::StatusOr<int> FindFastest(const KernelJob& job, const Candidates& candidates,
                                  uint64_t baseline_digest, double allowed_microseconds);

  const std::filesystem::path file_;
  const std::string platform_;
  const bool fast_matmul_;
  const bool experimental_kernels_;
  std::map<std::string, KernelChoice> choices_;
  CardLimits limits_;
  bool has_unsaved_choices_ = false;
  int jobs_left_ = 0;
  double microseconds_left_ = 0;
};

}  // namespace reprise
