// The models whose logits are held against transformers, and what transformers gave for them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/models/recorded_model.h"

namespace reprise {

struct ExpectedLogits {
  struct Probe {
    std::vector<double> logits;     // Every `stride`th, from transformers in FP32.
    double bf16_squared_error = 0;  // Summed over them, of transformers in BF16.
  };
  struct Sequence {
    std::vector<int32_t> tokens;
    std::map<int, Probe> probes;  // By position.
  };

  // Each sequence has a probe at this many of its last positions.
  static constexpr int kDecodeSteps = 6;

  int stride = 1;
  std::vector<Sequence> sequences;
};

struct ParityCase {
  RecordedModel model;
  int vocabulary = 0;
  ExpectedLogits expected;
};

// 40 layers in BF16, with five query heads to a KV head. Its sequences have 132, 23 and 17 tokens.
absl::StatusOr<ParityCase> RandomQwen3Case();
// Three layers in F16, with biases, tied embeddings and Llama 3's RoPE scaling.
absl::StatusOr<ParityCase> RandomLlamaCase();
// Two layers in BF16, opened from a folder with configs/NAME.json and a safetensors file. `edit`
// may change what was read of the configuration.
using ConfigEdit = std::function<void(ModelConfig&)>;
absl::StatusOr<ParityCase> FamilyCase(std::string_view name, const ConfigEdit& edit = nullptr);
// HuggingFaceTB/SmolLM2-135M-Instruct.
absl::StatusOr<ParityCase> SmolLm2Case(std::string_view folder);

}  // namespace reprise
