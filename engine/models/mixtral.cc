// Mixtral: Mistral's layer, with experts in place of the MLP.
#include "engine/models/blocks.h"
#include "engine/models/families.h"

namespace reprise {
namespace {

SlotId Layer(Blocks& b, SlotId x) {
  const ModelConfig& config = b.config();

  SlotId normed = b.Norm("input_layernorm", x, config.hidden_size);
  const auto [query, key, value] = b.ProjectQkv("self_attn", normed, /*has_bias=*/false);
  x = b.Add(x, b.Attend("self_attn", {b.Rope(query), b.Rope(key), value}, /*has_bias=*/false));

  normed = b.Norm("post_attention_layernorm", x, config.hidden_size);
  return b.Add(x, b.ExpertsOrMlp(normed));
}

}  // namespace

Family MixtralFamily() {
  const ExpertNames names = {.router = "block_sparse_moe.gate.weight",
                             .gate = "block_sparse_moe.experts.#.w1.weight",
                             .up = "block_sparse_moe.experts.#.w3.weight",
                             .down = "block_sparse_moe.experts.#.w2.weight"};
  const FamilyFormat format = {
      .model_type = "mixtral",
      .sliding_window = {.applies = SlidingWindowRule::kUnlessNull, .is_per_layer = false},
      .default_norm_epsilon = 1e-5,
      .default_rope_theta = 1e6,
      .experts = ExpertFormat{.names = {names}},
      .gguf = {.architecture = "llama", .interleaves_rope_pairs = true},
  };
  return {Layer, format};
}

}  // namespace reprise
