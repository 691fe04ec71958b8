// Lets a card choose among kernels that do the same job.
//
// A candidate may replace the baseline only if it gives the baseline's bits on that card, so no
// choice can change an answer. The fastest that does is chosen, and remembered in a disposable
// file.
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
  // Runs a candidate on fixed inputs, and hashes its results. UNIMPLEMENTED if it cannot run here.
  std::function<absl::StatusOr<uint64_t>(int candidate)> digest;
  std::function<absl::StatusOr<double>(int candidate)> microseconds;
};

class KernelChoices {
 public:
  // `file` may be empty, to keep nothing. It is ignored, and later replaced, unless it is whole and
  // was written for the same `platform`: the card, its driver, the libraries and the build. With
  // `any_bits`, results are not compared.
  KernelChoices(std::filesystem::path file, std::string platform, bool any_bits);

  bool Knows(const std::string& job) const { return choices_.contains(Key(job)); }

  // The remembered candidate, whose bits are compared again. Failing that, the fastest.
  absl::StatusOr<int> Choose(const std::string& job, const Candidates& candidates);

  // Writes the file if anything was timed. A failure costs a warning.
  void Save();

 private:
  struct Choice {
    std::string name;
    double microseconds;
    double baseline_microseconds;
  };

  std::string Key(const std::string& job) const { return any_bits_ ? job + ", any bits" : job; }
  absl::StatusOr<bool> MayReplaceBaseline(const std::string& job, const Candidates& candidates,
                                          int candidate, uint64_t baseline_digest) const;
  absl::StatusOr<int> FindFastest(const std::string& job, const Candidates& candidates,
                                  uint64_t baseline_digest);

  const std::filesystem::path file_;
  const std::string platform_;
  const bool any_bits_;
  std::map<std::string, Choice> choices_;
  bool has_unsaved_choices_ = false;
};

}  // namespace reprise
