#include "engine/backend/reference/sampler.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace reprise::reference {
namespace {

struct Candidate {
  int32_t token;
  float logit;
  double z = 0;
};

// Likeliest first, and the lowest id first among equals.
std::vector<Candidate> Ranked(std::span<const float> logits) {
  std::vector<Candidate> ranked;
  ranked.reserve(logits.size());
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    ranked.push_back({token, logits[token]});
  }
  std::ranges::sort(ranked, {}, [](const Candidate& c) { return std::pair(-c.logit, c.token); });
  return ranked;
}

// Keeps the first `count`, and those that equal the last of them.
void KeepFirst(std::vector<Candidate>& ranked, size_t count) {
  const float last = ranked[std::min(count, ranked.size()) - 1].logit;
  std::erase_if(ranked, [&](const Candidate& c) { return c.logit < last; });
}

// How many it takes to hold `share` of the sum of exp(z). At least one.
size_t CountHolding(const std::vector<Candidate>& ranked, double share) {
  double sum = 0;
  for (const Candidate& c : ranked) sum += std::exp(c.z);
  size_t count = 1;
  for (double held = std::exp(ranked[0].z); count < ranked.size() && held < share * sum; ++count) {
    held += std::exp(ranked[count].z);
  }
  return count;
}

int32_t Choose(std::span<const float> logits, const SamplingSettings& settings, int32_t position) {
  if (settings.temperature == 0) return std::ranges::max_element(logits) - logits.begin();
  std::vector<Candidate> ranked = Ranked(logits);
  for (Candidate& c : ranked) c.z = (double{c.logit} - ranked[0].logit) / settings.temperature;

  std::erase_if(ranked, [&](const Candidate& c) { return std::exp(c.z) < settings.min_p; });
  if (settings.top_k > 0) KeepFirst(ranked, settings.top_k);
  KeepFirst(ranked, CountHolding(ranked, settings.top_p));

  for (Candidate& c : ranked) {
    c.z -= std::log(-std::log(UniformNoise(settings.seed, position, c.token)));
  }
  const auto score = [](const Candidate& c) { return std::pair(c.z, -c.token); };
  return std::ranges::max(ranked, {}, score).token;
}

void AddLogprobs(std::span<const float> logits, int top_count, SampledToken& sampled) {
  const std::vector<Candidate> ranked = Ranked(logits);
  const double largest = ranked[0].logit;
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  const auto logprob = [&](int32_t token) -> float {
    return logits[token] - largest - std::log(sum);
  };
  sampled.logprob = logprob(sampled.token);
  for (int i = 0; i < top_count && i < std::ssize(ranked); ++i) {
    sampled.top[i] = {ranked[i].token, logprob(ranked[i].token)};
  }
}

}  // namespace

SampledToken Sample(std::span<const float> logits, const SamplingSettings& settings,
                    std::span<const SeenToken> seen, int32_t position) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    return {.token = SampledToken::kNotFinite};
  }
  std::vector<float> penalized(logits.begin(), logits.end());
  for (const auto& [token, output_count] : seen) {
    penalized[token] = Penalize(logits[token], output_count, settings);
  }
  SampledToken sampled{.token = Choose(penalized, settings, position)};
  if (settings.top_logprobs >= 0) AddLogprobs(logits, settings.top_logprobs, sampled);
  return sampled;
}

}  // namespace reprise::reference
