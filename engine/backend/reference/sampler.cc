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
std::pair<float, int32_t> RankOf(const Candidate& c) { return {-c.logit, c.token}; }

std::vector<Candidate> Allowed(std::span<const float> logits, const uint32_t* mask) {
  std::vector<Candidate> allowed;
  allowed.reserve(logits.size());
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (mask == nullptr || MaskAllows(mask, token)) allowed.push_back({token, logits[token]});
  }
  return allowed;
}

// Keeps the first `count`, and those that equal the last of them.
void KeepFirst(std::vector<Candidate>& ranked, size_t count) {
  const float last = ranked[std::min(count, ranked.size()) - 1].logit;
  std::erase_if(ranked, [&](const Candidate& c) { return c.logit < last; });
}

// How many of the first candidates it takes to reach `share` of the sum of exp(z). At least one.
size_t CountHolding(const std::vector<Candidate>& ranked, double share) {
  double sum = 0;
  for (const Candidate& c : ranked) sum += std::exp(c.z);
  size_t count = 1;
  for (double held = std::exp(ranked[0].z); count < ranked.size() && held < share * sum; ++count) {
    held += std::exp(ranked[count].z);
  }
  return count;
}

std::vector<float> Adjusted(std::span<const float> raw, const SampleRequest& request) {
  std::vector<float> logits(raw.begin(), raw.end());
  for (const auto& [token, bias] : request.biases) logits[token] = AddBias(logits[token], bias);
  for (const auto& [token, output_count] : request.seen) {
    logits[token] = Penalize(logits[token], output_count, request.settings);
  }
  return logits;
}

int32_t Choose(std::span<const float> logits, const SampleRequest& request) {
  if (request.given_token != kNotGiven) return request.given_token;
  const SamplingSettings& settings = request.settings;
  std::vector<Candidate> ranked = Allowed(Adjusted(logits, request), request.mask);
  if (ranked.empty()) return SampledToken::kNotFinite;
  if (settings.temperature == 0) return std::ranges::min(ranked, {}, RankOf).token;
  std::ranges::sort(ranked, {}, RankOf);
  for (Candidate& c : ranked) c.z = (double{c.logit} - ranked[0].logit) / settings.temperature;

  std::erase_if(ranked, [&](const Candidate& c) { return std::exp(c.z) < settings.min_p; });
  if (settings.top_k > 0) KeepFirst(ranked, settings.top_k);
  KeepFirst(ranked, CountHolding(ranked, settings.top_p));

  for (Candidate& c : ranked) {
    c.z -= std::log(-std::log(UniformNoise(settings.seed, request.position, c.token)));
  }
  const auto score = [](const Candidate& c) { return std::pair(c.z, -c.token); };
  return std::ranges::max(ranked, {}, score).token;
}

void AddLogprobs(std::span<const float> logits, int top_count, SampledToken& sampled) {
  std::vector<Candidate> ranked = Allowed(logits, nullptr);
  std::ranges::sort(ranked, {}, RankOf);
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

SampledToken Sample(std::span<const float> logits, const SampleRequest& request) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    return {.token = SampledToken::kNotFinite};
  }
  SampledToken sampled{.token = Choose(logits, request)};
  if (request.settings.top_logprobs >= 0 && sampled.token != SampledToken::kNotFinite) {
    AddLogprobs(logits, request.settings.top_logprobs, sampled);
  }
  return sampled;
}

}  // namespace reprise::reference
