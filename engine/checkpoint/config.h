// A model's settings, and their reader for config.json and generation_config.json.
// gguf/settings.h fills the same structs from a GGUF file.
#pragma once

#include <algorithm>
#include <cmath>
#include <compare>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/family_format.h"
#include "engine/checkpoint/packed/packing.h"
#include "kernels/delta_net.h"
#include "kernels/sampling.h"

namespace reprise {

inline constexpr int kLongestContext = 1 << 24;  // FP32 holds each position exactly.

// rope_type "llama3": lowers the frequencies whose wavelength is long compared with the context
// that the model was first trained on.
struct Llama3RopeScaling {
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 1;
  int original_context = 0;
};

// rope_type "yarn": lowers the frequencies that make few full turns within the original context,
// and scales the attention logits.
struct YarnRopeScaling {
  double factor = 1;
  int original_context = 0;
  double beta_fast = 32;  // A frequency that makes more turns than this is unchanged.
  double beta_slow = 1;   // One that makes fewer turns than this is divided by `factor`.
  bool truncate = true;   // Whether the interpolated range is rounded to whole pair indices.
  // Multiplies both queries and keys. YarnAttentionFactor gives the default.
  double attention_factor = 1;

  // The context length with YaRN. Users add YaRN to a file without raising the context that it
  // states, so the longer of the stated and the scaled context counts.
  int Extend(int stated_context) const {
    return std::clamp<double>(factor * original_context, stated_context, kLongestContext);
  }
};

inline double YarnAttentionFactor(double factor, double strength = 1) {
  return factor <= 1 ? 1 : 0.1 * strength * std::log(factor) + 1;
}

// Rotary position embedding.
struct Rope {
  float theta = 0;
  std::optional<Llama3RopeScaling> llama3;
  std::optional<YarnRopeScaling> yarn;
  float linear_factor = 1;  // Linear scaling divides every frequency by this.
  float rotated_share = 1;  // Of a head's pairs, only this share, the fastest, is rotated.
  // If not 0, only a head's first values are rotated, as a head of this size would be.
  int rotated_size = 0;
  // Empty, or what each of the head size / 2 frequencies is divided by: a GGUF's rope_freqs.weight.
  std::vector<float> divisors;
};

// What a Gemma's sliding layers have in place of ModelConfig's fields of these names.
struct SlidingHeads {
  int kv_heads = 0;
  int head_size = 0;
  Rope rope;
};

// The last layers of Gemma 4's E models have no keys or values. Each reads those of the last layer
// that has some, and that slides if it does.
struct KvSharing {
  int layers = 0;
  int mlp_size = 0;  // Of those layers.
};

// A mixture of experts: a layer has several MLPs, and a router chooses a few for each row.
struct Experts {
  int count = 0;  // 0 in a dense model.
  int chosen = 0;
  int mlp_size = 0;
  int shared_mlp_size = 0;        // If not 0, every row also goes through an MLP of this size.
  bool normalize = true;          // Whether the chosen experts' weights add up to 1.
  std::vector<int> dense_layers;  // In rising order. These have one MLP instead.
};

// All that may differ between a model's layers, besides their weights.
struct LayerKind {
  bool has_experts = false;
  bool slides = false;
  bool shares_kv = false;
  bool is_recurrent = false;
  bool drafts = false;  // The layer of drafting_tensors.h.

  auto operator<=>(const LayerKind&) const = default;
};

// The settings that decide a model's logits. Every field is part of the fingerprint (identity.cc).
struct ModelConfig {
  std::string architecture;  // The family's model_type.
  int layers = 0;
  int hidden_size = 0;
  int mlp_size = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int embedding_rows = 0;  // vocab_size, which may exceed the tokenizer's size.
  int max_context = 0;
  float norm_epsilon = 0;
  Rope rope;
  // In a sliding layer, a row attends to this many positions, its own included.
  int sliding_window = 0;
  std::optional<DeltaNetHeads> delta_net;  // Of the recurrent layers.
  // With a sliding_window, every layer but these slides, and with a delta_net it is recurrent. They
  // are in rising order.
  std::vector<int> full_layers;
  std::optional<SlidingHeads> sliding_heads;
  KvSharing kv_sharing;
  bool tied_embeddings = false;
  Experts experts;
  // The values of FamilyFormat::settings, by key. A flag is 0 or 1.
  std::map<std::string, double> family_settings;

  LayerKind KindOf(int layer) const;
  // The settings as one kind of layer sees them: its own heads, RoPE, window and size of MLP.
  ModelConfig ForKind(LayerKind kind) const;
  // The layer whose keys and values `layer` attends to. Empty if it shares them, and there are
  // none.
  std::optional<int> KvSourceOf(int layer) const;
};

struct GenerationConfig {
  std::vector<int32_t> eos_tokens;                 // From both JSON files, sorted. May be empty.
  SamplingSettings sampling = {.temperature = 1};  // For the fields that a request leaves unset.
  // Never sampled, unless a request gives one a bias of its own. At most kMaxLogitBiases.
  std::vector<int32_t> suppressed_tokens;
};

struct Configs {
  ModelConfig model;
  GenerationConfig generation;
  Packing packing;
  std::vector<std::string> warnings;  // See Checkpoint::warnings.
  bool is_bare_decoder = false;       // Saved by a class such as Qwen3Model, with no head.
  bool has_own_decoder_code = false;  // auto_map names Python code for that class.
};

// Reads config.json, and hf_quant_config.json if the folder has one. A setting that would change
// the model's logits, and that Reprise does not implement, is an error.
absl::StatusOr<Configs> ReadModelConfig(FamilyTable families, const std::filesystem::path& folder);

// ReadModelConfig, and generation_config.json if the folder has one.
absl::StatusOr<Configs> ReadConfigs(FamilyTable families, const std::filesystem::path& folder);

}  // namespace reprise
