// Autotuning: chooses, by timing them on the card, among kernels that do the same job.
//
// A candidate may replace the baseline (the default kernel) only if it gives the baseline's bits on
// that card, so no choice can change an answer. The fastest such candidate is chosen, and
// remembered in a cache file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace reprise {

// The ways to do one job, such as a matmul of one shape for one number of rows. Candidate 0 is the
// baseline.
struct Candidates {
  std::vector<std::string> names;
  // Runs a candidate on fixed inputs, and hashes its results. UNIMPLEMENTED if it cannot run on
  // this card.
  std::function<absl::StatusOr<uint64_t>(int candidate)> digest;
  std::function<absl::StatusOr<double>(int candidate)> microseconds;
};

class KernelChoices {
 public:
  // With an empty `file`, nothing is saved. The file is ignored, and later replaced, if it is
  // damaged or was written for another `platform` (card, driver, libraries and build). With
  // `fast_matmul`, candidates need not give the baseline's bits.
  KernelChoices(std::filesystem::path file, std::string platform, bool fast_matmul);

  bool Knows(const std::string& job) const { return choices_.contains(Key(job)); }

  // Returns the index of the remembered candidate if it still gives the baseline's bits. Otherwise
  // times the candidates and returns the fastest.
  absl::StatusOr<int> Choose(const std::string& job, const Candidates& candidates);

  // Writes the file if anything was timed. A failure only logs a warning.
  void Save();

 private:
  struct Choice {
    std::string name;
    double microseconds;
    double baseline_microseconds;
  };

  std::string Key(const std::string& job) const { return fast_matmul_ ? job + ", any bits" : job; }
  absl::StatusOr<bool> MayReplaceBaseline(const std::string& job, const Candidates& candidates,
                                          int candidate, uint64_t baseline_digest) const;
  absl::StatusOr<int> FindFastest(const std::string& job, const Candidates& candidates,
                                  uint64_t baseline_digest);

  const std::filesystem::path file_;
  const std::string platform_;
  const bool fast_matmul_;
  std::map<std::string, Choice> choices_;
  bool has_unsaved_choices_ = false;
};

}  // namespace reprise
