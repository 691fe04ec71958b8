// The arithmetic is FP32, step by step as in transformers, because a frequency's rounding error is
// multiplied by the position.
#include "engine/models/rope.h"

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

}  // namespace

WeightSource RopeFrequencies(const ModelConfig& config) {
  std::vector<float> frequencies(config.head_size / 2);
  for (int i = 0; i < std::ssize(frequencies); ++i) {
    const float exponent = static_cast<float>(2 * i) / config.head_size;
    frequencies[i] = 1 / std::pow(config.rope_theta, exponent);
    if (config.rope_scaling) frequencies[i] = Scale(frequencies[i], *config.rope_scaling);
  }
  return {.shape = {1, std::ssize(frequencies)},
          .encoding = Encoding::kF32,
          .read = [frequencies](int64_t /*first_row*/, int64_t rows, std::byte* out) {
            if (rows > 0) Encode(Encoding::kF32, frequencies, out);
            return absl::OkStatus();
          }};
}

}  // namespace reprise
