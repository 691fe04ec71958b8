// What config.json and generation_config.json say.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/sampling.h"

namespace reprise {

inline constexpr int kLongestContext = 1 << 24;  // FP32 holds each position exactly.

// Llama 3 slows the rotations whose wavelength is long beside the context that it first learned.
struct Llama3RopeScaling {
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 1;
  int original_context = 0;
};

// YaRN slows the rotations that turn few times in the original context, and sharpens attention.
struct YarnRopeScaling {
  double factor = 1;
  int original_context = 0;
  double beta_fast = 32;  // A rotation with more turns than this keeps its speed.
  double beta_slow = 1;   // One with fewer is slowed by the whole factor.
  bool truncate = true;   // Whether the blend between the two starts and ends at whole pairs.
  // Multiplies queries and keys alike. YarnAttentionFactor gives the usual one.
  double attention_factor = 1;

  // Users add YaRN to a file and leave its stated context alone, so the longer of the two counts.
  int Extend(int stated_context) const {
    return std::clamp<double>(factor * original_context, stated_context, kLongestContext);
  }
};

inline double YarnAttentionFactor(double factor, double strength = 1) {
  return factor <= 1 ? 1 : 0.1 * strength * std::log(factor) + 1;
}

struct ModelConfig {
  std::string architecture;  // "llama", "mistral", "qwen2" or "qwen3".
  int layers = 0;
  int hidden_size = 0;
  int mlp_size = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int embedding_rows = 0;  // There may be more of them than the tokenizer has tokens.
  int max_context = 0;
  float norm_epsilon = 0;
  float rope_theta = 0;
  std::optional<Llama3RopeScaling> rope_scaling;
  std::optional<YarnRopeScaling> yarn;
  float linear_rope_factor = 1;  // Linear scaling divides every frequency by this.
  // Empty, or what each of the head size / 2 frequencies is divided by: a GGUF's rope_freqs.weight.
  std::vector<float> rope_divisors;
  // In every layer a row attends to this many positions, its own included. 0 is all of them.
  int sliding_window = 0;
  bool tied_embeddings = false;
  bool attention_bias = false;  // On all four projections. Only Llama and Qwen3 have the choice.
  bool mlp_bias = false;        // Only Llama has the choice.
};

struct GenerationConfig {
  std::vector<int32_t> eos_tokens;  // From both files, in rising order. There may be none.
  SamplingSettings sampling = {.temperature = 1};  // For the fields that a request leaves unset.
};

struct Configs {
  ModelConfig model;
  GenerationConfig generation;
  std::vector<std::string> warnings;  // As in a Checkpoint.
};

// config.json alone. A setting that would change the model's logits, and that Reprise lacks, is an
// error.
absl::StatusOr<Configs> ReadModelConfig(const std::filesystem::path& folder);

// That, and generation_config.json if the folder has one.
absl::StatusOr<Configs> ReadConfigs(const std::filesystem::path& folder);

}  // namespace reprise
