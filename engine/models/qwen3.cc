// Qwen3's dense models. Each head of the queries and keys is normalised before it is rotated.
#include "engine/models/families.h"

namespace reprise {

SlotId Qwen3Layer(Blocks& b, SlotId x) {
  const ModelConfig& config = b.config();

  SlotId normed = b.Norm("input_layernorm", x, config.hidden_size);
  auto [query, key, value] = b.ProjectQkv("self_attn", normed, config.attention_bias);
  query = b.Rope(b.Norm("self_attn.q_norm", query, config.head_size));
  key = b.Rope(b.Norm("self_attn.k_norm", key, config.head_size));
  x = b.Add(x, b.Attend("self_attn", {query, key, value}, config.attention_bias));

  normed = b.Norm("post_attention_layernorm", x, config.hidden_size);
  return b.Add(x, b.GatedMlp("mlp", normed, /*has_bias=*/false));
}

}  // namespace reprise
