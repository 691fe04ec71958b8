// Llama 2 and 3, and the models that share its layer, such as SmolLM2.
#include "engine/models/blocks.h"
#include "engine/models/families.h"

namespace reprise {
namespace {

SlotId Layer(Blocks& b, SlotId x) {
  const ModelConfig& config = b.config();
  const bool attention_bias = b.Flag("attention_bias");

  SlotId normed = b.Norm("input_layernorm", x, config.hidden_size);
  const auto [query, key, value] = b.ProjectQkv("self_attn", normed, attention_bias);
  x = b.Add(x, b.Attend("self_attn", {b.Rope(query), b.Rope(key), value}, attention_bias));

  normed = b.Norm("post_attention_layernorm", x, config.hidden_size);
  return b.Add(x, b.GatedMlp("mlp", normed, b.Flag("mlp_bias")));
}

}  // namespace

Family LlamaFamily() {
  const FamilyFormat format = {
      .model_type = "llama",
      .settings = {{.key = "attention_bias", .gguf_tensor = "blk.0.attn_q.bias"},
                   {.key = "mlp_bias", .gguf_tensor = "blk.0.ffn_up.bias"}},
      .gguf = {.architecture = "llama", .interleaves_rope_pairs = true},
  };
  return {Layer, format};
}

}  // namespace reprise
