// Mistral. It has no bias, and its attention may keep to the sliding window of its configuration.
#include "engine/models/families.h"

namespace reprise {

SlotId MistralLayer(Blocks& b, SlotId x) {
  const ModelConfig& config = b.config();

  SlotId normed = b.Norm("input_layernorm", x, config.hidden_size);
  const auto [query, key, value] = b.ProjectQkv("self_attn", normed, /*has_bias=*/false);
  x = b.Add(x, b.Attend("self_attn", {b.Rope(query), b.Rope(key), value}, /*has_bias=*/false));

  normed = b.Norm("post_attention_layernorm", x, config.hidden_size);
  return b.Add(x, b.GatedMlp("mlp", normed, /*has_bias=*/false));
}

}  // namespace reprise
