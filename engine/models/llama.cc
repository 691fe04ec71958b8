// Llama 2 and 3, and the models that share its layer, such as SmolLM2.
#include "engine/models/families.h"

namespace reprise {

SlotId LlamaLayer(Blocks& b, SlotId x) {
  const ModelConfig& config = b.config();

  SlotId normed = b.Norm("input_layernorm", x, config.hidden_size);
  const auto [query, key, value] = b.ProjectQkv("self_attn", normed, config.attention_bias);
  x = b.Add(x, b.Attend("self_attn", {b.Rope(query), b.Rope(key), value}, config.attention_bias));

  normed = b.Norm("post_attention_layernorm", x, config.hidden_size);
  return b.Add(x, b.GatedMlp("mlp", normed, config.mlp_bias));
}

}  // namespace reprise
