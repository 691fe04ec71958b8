// A request as the scheduler sees it: tokens so far, and how to choose the next.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/sampling.h"

namespace reprise {

class Sequence {
 public:
  // `max_length` counts prompt and output together, and exceeds the prompt, which is not empty.
  // It shares pages with sequences of the same `cache_salt`. With none, it shares nothing.
  Sequence(std::vector<int32_t> prompt, int max_length, const SamplingSettings& settings,
           std::optional<std::string> cache_salt);

  void Append(int32_t token);

  const std::vector<int32_t>& tokens() const { return tokens_; }
  int length() const { return static_cast<int>(tokens_.size()); }
  int max_length() const { return max_length_; }
  const SamplingSettings& settings() const { return settings_; }
  const std::optional<std::string>& cache_salt() const { return cache_salt_; }
  // Empty unless the settings have penalties.
  std::span<const SeenToken> seen() const { return seen_; }

 private:
  void See(int32_t token, int output_count);

  std::vector<int32_t> tokens_;
  int max_length_;
  SamplingSettings settings_;
  std::optional<std::string> cache_salt_;
  std::vector<SeenToken> seen_;
  absl::flat_hash_map<int32_t, int32_t> seen_index_;  // From a token to its place in seen_.
};

}  // namespace reprise
