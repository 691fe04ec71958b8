// The arithmetic is FP32, step by step as in transformers, because a frequency's rounding error is
// multiplied by the position.
#include "engine/models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace reprise {
namespace {

// Short waves stay, long ones slow down by the factor, and those between take a blend.
float Scale(float frequency, const Llama3RopeScaling& scaling) {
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

// The same idea, with a blend that is linear in the index of the pair. `slowness` is the positions
// that the pair takes to turn one radian.
float YarnFrequency(int pair, float slowness, const ModelConfig& config,
                    const YarnRopeScaling& yarn) {
  const auto pair_that_turns = [&](double turns) {
    return config.head_size * std::log(yarn.original_context / (turns * 2 * std::numbers::pi)) /
           (2 * std::log(double{config.rope_theta}));
  };
  double low = pair_that_turns(yarn.beta_fast);
  double high = pair_that_turns(yarn.beta_slow);
  low = std::max(yarn.truncate ? std::floor(low) : low, 0.0);
  high = std::min(yarn.truncate ? std::ceil(high) : high, config.head_size - 1.0);
  const float span = low == high ? 0.001 : high - low;
  const float kept = 1 - std::clamp((pair - static_cast<float>(low)) / span, 0.0F, 1.0F);
  return 1 / (static_cast<float>(yarn.factor) * slowness) * (1 - kept) + 1 / slowness * kept;
}

float Frequency(int pair, const ModelConfig& config) {
  const float exponent = static_cast<float>(2 * pair) / config.head_size;
  const float slowness = std::pow(config.rope_theta, exponent);
  float frequency =
      config.yarn ? YarnFrequency(pair, slowness, config, *config.yarn) : 1 / slowness;
  if (config.rope_scaling) frequency = Scale(frequency, *config.rope_scaling);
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
