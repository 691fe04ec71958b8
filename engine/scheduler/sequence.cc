#include "engine/scheduler/sequence.h"

#include <utility>

#include "engine/base/check.h"

namespace reprise {

Sequence::Sequence(std::vector<int32_t> prompt, int max_length, const SamplingSettings& settings,
                   std::optional<std::string> cache_salt)
    : tokens_(std::move(prompt)),
      max_length_(max_length),
      settings_(settings),
      cache_salt_(std::move(cache_salt)) {
  REPRISE_CHECK(length() > 0 && length() < max_length);
  // Only the repetition penalty counts the prompt.
  if (settings.repetition_penalty == 1) return;
  for (const int32_t token : tokens_) See(token, 0);
}

void Sequence::Append(int32_t token) {
  tokens_.push_back(token);
  if (settings_.has_penalties()) See(token, 1);
}

void Sequence::See(int32_t token, int output_count) {
  const auto [place, is_new] = seen_index_.try_emplace(token, seen_.size());
  if (is_new) seen_.push_back({.token = token});
  seen_[place->second].output_count += output_count;
}

}  // namespace reprise
