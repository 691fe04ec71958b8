// The arithmetic is FP32, step by step as in transformers, because a frequency's rounding error is
// multiplied by the position.
#include "engine/models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace reprise {
namespace {

// Llama 3 keeps high frequencies, divides low ones by the factor, and interpolates between the two.
float Llama3Frequency(float frequency, const Llama3RopeScaling& scaling) {
  const float factor = scaling.factor;
  const float low = scaling.low_frequency_factor;
  const float high = scaling.high_frequency_factor;
  const float wavelength = (1 / frequency) * (2 * std::numbers::pi_v<float>);
  const float turns = (1 / wavelength) * scaling.original_context;
  if (turns > high) return frequency;
  if (turns < low) return frequency / factor;
  const float blend = (turns - low) / (high - low);
  return (1 - blend) * frequency / factor + blend * frequency;
}

// YaRN also keeps high frequencies and divides low ones, but interpolates linearly in the index of
// the pair.
float YarnFrequency(int pair, float inverse_frequency, const ModelConfig& config,
                    const YarnRopeScaling& yarn) {
  const auto pair_with_turns = [&](double turns) {
    return config.head_size * std::log(yarn.original_context / (turns * 2 * std::numbers::pi)) /
           (2 * std::log(double{config.rope_theta}));
  };
  double low = pair_with_turns(yarn.beta_fast);
  double high = pair_with_turns(yarn.beta_slow);
  low = std::max(yarn.truncate ? std::floor(low) : low, 0.0);
  high = std::min(yarn.truncate ? std::ceil(high) : high, config.head_size - 1.0);
  const float span = low == high ? 0.001 : high - low;
  const float kept = 1 - std::clamp((pair - static_cast<float>(low)) / span, 0.0F, 1.0F);
  return 1 / (static_cast<float>(yarn.factor) * inverse_frequency) * (1 - kept) +
         1 / inverse_frequency * kept;
}

float Frequency(int pair, const ModelConfig& config) {
  const float exponent = static_cast<float>(2 * pair) / config.head_size;
  const float inverse_frequency = std::pow(config.rope_theta, exponent);
  float frequency = config.yarn ? YarnFrequency(pair, inverse_frequency, config, *config.yarn)
                                : 1 / inverse_frequency;
  if (config.rope_scaling) frequency = Llama3Frequency(frequency, *config.rope_scaling);
  frequency /= config.linear_rope_factor;
  return config.rope_divisors.empty() ? frequency : frequency / config.rope_divisors.at(pair);
}

}  // namespace

WeightSource RopeFrequencies(const ModelConfig& config) {
  std::vector<float> frequencies(config.head_size / 2);
  for (int i = 0; i < std::ssize(frequencies); ++i) frequencies[i] = Frequency(i, config);
  return {.shape = {1, std::ssize(frequencies)},
          .encoding = Encoding::kF32,
          .read = [frequencies](int64_t /*first_row*/, int64_t rows, std::byte* out) {
            if (rows > 0) Encode(Encoding::kF32, frequencies, out);
            return absl::OkStatus();
          }};
}

}  // namespace reprise
