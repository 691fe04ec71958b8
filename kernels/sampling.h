// What every back end's sampler shares: its inputs, its result and its noise. Plain data and
// constexpr functions, so that device code can include it.
//
// A token is chosen from a row of logits as follows. No filter separates tokens with equal logits.
//  1. AddBias() changes the logit of each token that has a bias.
//  2. Penalize() changes the logit of each token that the request has seen.
//  3. A mask, if there is one, drops the tokens that it does not allow. Later steps ignore them.
//  4. At temperature 0 the largest logit wins. Otherwise z = (logit - largest) / temperature.
//  5. min_p keeps the tokens with exp(z) >= min_p.
//  6. top_k keeps, of those, the ones that fewer than top_k others exceed.
//  7. top_p keeps, of those, the likeliest, and each token for which the likelier ones together
//     hold less than top_p of the remaining sum of exp(z).
//  8. The largest z - log(-log(UniformNoise(seed, position, token))) wins.
// A tie goes to the lowest token id, here and among the likeliest tokens that are reported.
// An output is a row that is sampled. One with a given token, as when a prompt is scored, skips all
// eight steps and only reports log-probabilities.
#pragma once

#include <cstdint>

namespace reprise {

inline constexpr int kMaxTopLogprobs = 20;
inline constexpr int kMaxLogitBiases = 1024;  // For one output.

// The values of an output's first_mask_word without a mask, and given_token without a given token.
inline constexpr int32_t kNoMask = -1;
inline constexpr int32_t kNotGiven = -1;

struct SamplingSettings {
  uint64_t seed = 0;
  float temperature = 0;
  float min_p = 0;
  int32_t top_k = 0;  // 0 keeps every token.
  float top_p = 1;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  // How many likeliest tokens to report, up to kMaxTopLogprobs. Negative: no log-probabilities.
  int32_t top_logprobs = -1;

  constexpr bool has_penalties() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }
};

// A token that occurs in a request's prompt or generated text. `output_count` counts only the
// generated occurrences.
struct SeenToken {
  int32_t token = 0;
  int32_t output_count = 0;
};

struct LogitBias {
  int32_t token = 0;
  float bias = 0;  // Finite.
};

// A mask allows token t if bit t % 32 of word t / 32 is set. Bits past the vocabulary are ignored.
inline constexpr int kMaskWordBits = 32;

constexpr int32_t MaskWords(int32_t vocabulary) {
  return (vocabulary + kMaskWordBits - 1) / kMaskWordBits;
}

constexpr bool MaskAllows(const uint32_t* mask, int32_t token) {
  return (mask[token / kMaskWordBits] >> (token % kMaskWordBits) & 1) != 0;
}

struct TokenLogprob {
  int32_t token = 0;
  float logprob = 0;
};

// A sampler's result. Log-probabilities come from the model's raw logits, before biases, penalties,
// masks and temperature, and are set only if SamplingSettings::top_logprobs asks for them.
struct SampledToken {
  // The value of `token` when a logit is NaN or infinite, or the mask allows no token.
  static constexpr int32_t kNotFinite = -1;

  int32_t token = 0;
  float logprob = 0;
  TokenLogprob top[kMaxTopLogprobs];  // Likeliest first: min(top_logprobs, vocabulary) entries.
};

// Keeps a logit finite, whatever its bias and penalties are.
constexpr float ClampLogit(float logit) {
  constexpr float kLimit = 1e38F;
  return logit > kLimit ? kLimit : logit < -kLimit ? -kLimit : logit;
}

constexpr float AddBias(float logit, float bias) { return ClampLogit(logit + bias); }

constexpr float Penalize(float logit, int32_t output_count, const SamplingSettings& settings) {
  logit = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
  if (output_count > 0) {
    logit -= settings.presence_penalty + settings.frequency_penalty * output_count;
  }
  return ClampLogit(logit);
}

// SplitMix64's step: a bijection under which neighbouring inputs give unrelated outputs.
constexpr uint64_t MixBits(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Uniform, and strictly between 0 and 1. `position` is that of the row whose logits are sampled.
// It is a double because the draws that let a rare token win lie closer to 1 than a float can.
constexpr double UniformNoise(uint64_t seed, int32_t position, int32_t token) {
  const uint64_t place = (static_cast<uint64_t>(position) << 32) | static_cast<uint32_t>(token);
  return (static_cast<double>(MixBits(MixBits(seed) ^ MixBits(place)) >> 12) + 0.5) * 0x1p-52;
}

}  // namespace reprise
