// Qwen3's mixtures of experts, such as 30B-A3B and Coder. Only the MLP differs from qwen3.cc.
#include "engine/models/blocks.h"
#include "engine/models/families.h"

namespace reprise {
namespace {

SlotId Layer(Blocks& b, SlotId x) {
  const ModelConfig& config = b.config();
  const bool attention_bias = b.Flag("attention_bias");

  SlotId normed = b.Norm("input_layernorm", x, config.hidden_size);
  auto [query, key, value] = b.ProjectQkv("self_attn", normed, attention_bias);
  query = b.Rope(b.Norm("self_attn.q_norm", query, config.head_size));
  key = b.Rope(b.Norm("self_attn.k_norm", key, config.head_size));
  x = b.Add(x, b.Attend("self_attn", {query, key, value}, attention_bias));

  normed = b.Norm("post_attention_layernorm", x, config.hidden_size);
  return b.Add(x, b.ExpertsOrMlp(normed));
}

}  // namespace

Family Qwen3MoeFamily() {
  const FamilyFormat format = {
      .model_type = "qwen3_moe",
      .sliding_window = {.applies = SlidingWindowRule::kIfSwitchedOn,
                         .default_sliding_window = 4096,
                         .is_per_layer = false},
      .settings = {{.key = "attention_bias", .gguf_tensor = "blk.0.attn_q.bias"}},
      .experts = ExpertFormat{.size_key = "moe_intermediate_size",
                              .normalize_key = "norm_topk_prob",
                              .may_have_dense_layers = true},
      .gguf = {.architecture = "qwen3moe",
               .module_names = {{"self_attn.q_norm", "attn_q_norm"},
                                {"self_attn.k_norm", "attn_k_norm"}}},
  };
  return {Layer, format};
}

}  // namespace reprise
