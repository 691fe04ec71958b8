// What config.json and generation_config.json say.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/sampling.h"

namespace reprise {

// Llama 3 slows the rotations whose wavelength is long beside the context that it first learned.
struct Llama3RopeScaling {
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 1;
  int original_context = 0;
};

struct ModelConfig {
  std::string architecture;  // Such as "qwen3".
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
  bool tied_embeddings = false;
  bool attention_bias = false;
  bool mlp_bias = false;
};

struct GenerationConfig {
  std::vector<int32_t> eos_tokens;  // From both files, in rising order. There may be none.
  SamplingSettings sampling = {.temperature = 1};  // For the fields that a request leaves unset.
};

struct Configs {
  ModelConfig model;
  GenerationConfig generation;
};

// generation_config.json may be missing. A setting that would change the model's logits, and that
// Reprise lacks, is an error.
absl::StatusOr<Configs> ReadConfigs(const std::filesystem::path& folder);

}  // namespace reprise
