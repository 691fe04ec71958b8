// IBM's Granite 3 with experts: Mixtral's layer, and four fixed multipliers.
#include "engine/checkpoint/setting_ranges.h"
#include "engine/models/blocks.h"
#include "engine/models/families.h"

namespace reprise {
namespace {

SlotId Layer(Blocks& b, SlotId x) {
  const ModelConfig& config = b.config();
  const bool attention_bias = b.Flag("attention_bias");
  const double residual_multiplier = b.Number("residual_multiplier");

  SlotId normed = b.Norm("input_layernorm", x, config.hidden_size);
  const auto [query, key, value] = b.ProjectQkv("self_attn", normed, attention_bias);
  const SlotId attended = b.Attend("self_attn", {b.Rope(query), b.Rope(key), value}, attention_bias,
                                   b.Number("attention_multiplier"));
  x = b.Add(x, b.Scale(attended, residual_multiplier));

  normed = b.Norm("post_attention_layernorm", x, config.hidden_size);
  return b.Add(x, b.Scale(b.ExpertsOrMlp(normed), residual_multiplier));
}

SlotId AfterEmbedding(Blocks& b, SlotId x) { return b.Scale(x, b.Number("embedding_multiplier")); }

// Dividing the output matrix's input divides the logits, and there are fewer values to divide.
SlotId BeforeOutput(Blocks& b, SlotId x) { return b.Scale(x, 1 / b.Number("logits_scaling")); }

FamilySetting Multiplier(const char* key, const char* gguf_key) {
  return {key, FamilySetting::kNumber, kFactor, /*default_value=*/1, gguf_key};
}

}  // namespace

Family GraniteMoeFamily() {
  const ExpertNames published = {.router = "block_sparse_moe.router.layer.weight",
                                 .gate = "block_sparse_moe.input_linear.weight",
                                 .up = "block_sparse_moe.input_linear.weight",
                                 .down = "block_sparse_moe.output_linear.weight"};
  const ExpertNames as_modules = {.router = "block_sparse_moe.router.weight",
                                  .gate = "block_sparse_moe.experts.gate_up_proj",
                                  .up = "block_sparse_moe.experts.gate_up_proj",
                                  .down = "block_sparse_moe.experts.down_proj"};
  const FamilyFormat format = {
      .model_type = "granitemoe",
      .settings = {{.key = "attention_bias", .gguf_tensor = "blk.0.attn_q.bias"},
                   Multiplier("attention_multiplier", "attention.scale"),
                   Multiplier("embedding_multiplier", "embedding_scale"),
                   Multiplier("logits_scaling", "logit_scale"),
                   Multiplier("residual_multiplier", "residual_scale")},
      .experts = ExpertFormat{.names = {published, as_modules}},
      .gguf = {.architecture = "granitemoe", .interleaves_rope_pairs = true},
  };
  return {Layer, format, AfterEmbedding, BeforeOutput};
}

}  // namespace reprise
