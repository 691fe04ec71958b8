// The models whose logits are compared with Hugging Face transformers, and the logits that
// transformers gave for them. make_expected.py writes those to expected/.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/models/recorded_model.h"
#include "kernels/lora.h"

namespace reprise {

struct ExpectedLogits {
  // The logits at one position of a sequence.
  struct Probe {
    std::vector<double> logits;     // Every `stride`th, from transformers in FP32.
    double bf16_squared_error = 0;  // Of transformers in BF16, summed over `logits`.
  };
  struct Sequence {
    std::vector<int32_t> tokens;
    std::map<int, Probe> probes;   // By position.
    int32_t adapter = kNoAdapter;  // An index into `adapters`.
  };

  // Each sequence has probes at its last kDecodeSteps positions, and may have others.
  static constexpr int kDecodeSteps = 6;

  int stride = 1;
  std::vector<std::string> adapters;  // Folders in adapters/.
  std::vector<Sequence> sequences;
};

struct ParityCase {
  RecordedModel model;
  int vocabulary = 0;
  ExpectedLogits expected;
  // Whether a back end that rounds activations to integers may be that much worse than BF16.
  // It is off for a case whose "BF16 error" is already an estimate of that rounding.
  bool allows_for_integers = false;
};

// 40 layers in BF16, with five query heads to a KV head. Its sequences have 132, 23 and 17 tokens.
absl::StatusOr<ParityCase> RandomQwen3Case();
// Three layers in F16, with biases, tied embeddings and Llama 3's RoPE scaling.
absl::StatusOr<ParityCase> RandomLlamaCase();
// The NAME of each configs/NAME.json.
std::vector<std::string> ConfigCaseNames();
// Random BF16 weights for configs/NAME.json, saved as a Hugging Face folder and opened from there.
// `edit` may change the configuration after it has been read, to plant a fault.
using ConfigEdit = std::function<void(ModelConfig&)>;
absl::StatusOr<ParityCase> ConfigCase(std::string_view name, const ConfigEdit& edit = nullptr);
// The bytes of that folder's model.safetensors.
absl::StatusOr<std::string> SafetensorsOfConfigCase(std::string_view name);
// ConfigCase for a model with recurrent layers, with one sequence of 2,048 tokens.
absl::StatusOr<ParityCase> LongConfigCase(std::string_view name);
// The NAME of each folder quantized/NAME, and its checkpoint. make_quantized.py describes them.
std::vector<std::string> QuantizedCaseNames();
absl::StatusOr<ParityCase> QuantizedCase(std::string_view name);
// The NAME of each model that PEFT wrote adapters for, and that model with them. Each sequence has
// another adapter, or none. make_adapters.py describes them.
std::vector<std::string> AdapterCaseNames();
using AdaptersEdit = std::function<void(std::vector<Adapter>&)>;
absl::StatusOr<ParityCase> AdapterCase(std::string_view name, const AdaptersEdit& edit = nullptr);
// ConfigCase with its drafting layer, whose logits each sequence's last kDecodeSteps probes have.
absl::StatusOr<ParityCase> DraftingLayerCase(std::string_view name);
// HuggingFaceTB/SmolLM2-135M-Instruct.
absl::StatusOr<ParityCase> SmolLm2Case(std::string_view folder);

}  // namespace reprise
