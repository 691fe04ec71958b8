// Gemma 4's text models. Gemma 3's layer gains wider heads where it does not slide, experts beside
// the MLP in some models, and in the E models an embedding for each layer and shared keys and
// values.
#include <cmath>

#include "engine/base/status.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/layer_shares.h"
#include "engine/checkpoint/stored_tensors.h"
#include "engine/models/gemma.h"

namespace reprise {
namespace {

constexpr char kKeysAreValues[] = "attention_k_eq_v";
constexpr char kLayerInputSize[] = "hidden_size_per_layer_input";

SlotId Norm(Blocks& b, const char* name, SlotId x) {
  return b.Norm(name, x, b.config().hidden_size);
}

SlotId Attention(Blocks& b, SlotId x) {
  const ModelConfig& config = b.config();
  const bool has_bias = b.Flag("attention_bias");
  const auto rotate = [&](const char* norm, SlotId heads) {
    return b.Rope(b.Norm(norm, heads, config.head_size));
  };

  SlotId query = b.ProjectHeads("self_attn.q_proj", x, config.query_heads, has_bias);
  if (b.kind().shares_kv) {
    return b.AttendToCache("self_attn", rotate("self_attn.q_norm", query), has_bias, /*scale=*/1);
  }
  SlotId key = b.ProjectHeads("self_attn.k_proj", x, config.kv_heads, has_bias);
  SlotId value = b.Flag(kKeysAreValues) && !b.kind().slides
                     ? key
                     : b.ProjectHeads("self_attn.v_proj", x, config.kv_heads, has_bias);
  value = b.NormWithoutWeight(value, config.head_size);
  query = rotate("self_attn.q_norm", query);
  key = rotate("self_attn.k_norm", key);
  return b.Attend("self_attn", {query, key, value}, has_bias, /*scale=*/1);
}

SlotId FeedForward(Blocks& b, SlotId x) {
  const ModelConfig& config = b.config();
  Recorder& r = b.recorder();
  const SlotId dense =
      b.GatedMlp("mlp", Norm(b, "pre_feedforward_layernorm", x), /*has_bias=*/false, kGeluGating);
  if (!b.kind().has_experts) return dense;

  const SlotId normed =
      r.RmsNorm(x, r.Vector("router.scale", config.hidden_size), config.norm_epsilon);
  const SlotId scales = r.Vector("router.per_expert_scale", config.experts.count);
  const SlotId routes =
      b.Route(b.Scale(normed, 1 / std::sqrt(config.hidden_size)), /*has_bias=*/false, scales);
  SlotId sparse =
      b.Experts(Norm(b, "pre_feedforward_layernorm_2", x), routes, /*has_bias=*/false, kGeluGating);
  sparse = Norm(b, "post_feedforward_layernorm_2", sparse);
  return b.Add(Norm(b, "post_feedforward_layernorm_1", dense), sparse);
}

// The layer's own view of each token, [rows, size]. transformers computes it for all layers at
// once. Here each layer looks the tokens up again, so that no buffer grows with the number of
// layers.
SlotId LayerInput(Blocks& b, int size) {
  const ModelConfig& config = b.config();
  Recorder& r = b.recorder();
  // The embedding's scale and the projection's are each other's inverse, so both are left out.
  SlotId projected = r.Embed(r.Matrix(kEmbeddingTensor, config.embedding_rows, config.hidden_size));
  projected = r.Linear(projected, r.Matrix(kLayerProjectionTensor, size, config.hidden_size));
  projected = b.Norm("model.per_layer_projection_norm", projected, size);
  const SlotId own = r.Embed(r.Matrix(kLayerEmbeddingTensor, config.embedding_rows, size));
  return b.Scale(b.Add(projected, b.Scale(own, std::sqrt(size))), std::sqrt(0.5));
}

SlotId Layer(Blocks& b, SlotId x) {
  const int hidden_size = b.config().hidden_size;
  x = b.Add(x, Norm(b, "post_attention_layernorm", Attention(b, Norm(b, "input_layernorm", x))));
  x = b.Add(x, Norm(b, "post_feedforward_layernorm", FeedForward(b, x)));
  if (const auto size = static_cast<int>(b.Number(kLayerInputSize)); size > 0) {
    const SlotId gate =
        b.Linear("per_layer_input_gate", x, {size, hidden_size}, /*has_bias=*/false);
    const SlotId gated = b.recorder().Gate(gate, LayerInput(b, size), kGeluGating);
    const SlotId update =
        b.Linear("per_layer_projection", gated, {hidden_size, size}, /*has_bias=*/false);
    x = b.Add(x, Norm(b, "post_per_layer_input_norm", update));
  }
  return b.recorder().Scale(x, 1, b.recorder().Vector("layer_scalar", 1));
}

// The converter drops attention_k_eq_v, which shows in a full layer's lack of values.
void InferForGguf(const StoredTensors& tensors, ModelConfig& config) {
  const int layer = config.full_layers.empty() ? 0 : config.full_layers.front();
  config.family_settings[kKeysAreValues] =
      tensors.Has(Cat("blk.", layer, ".attn_v.weight")) ? 0 : 1;
}

}  // namespace

Family Gemma4Family() {
  Family family = gemma::FamilyWith(Layer);
  FamilyFormat& format = family.format;
  format.model_type = "gemma4_text";
  format.other_model_types = {"gemma4", "gemma4_unified", "gemma4_unified_text"};
  format.defaults = R"({"head_dim": 256, "global_head_dim": 512, "tie_word_embeddings": true,
      "rope_parameters": {"full_attention": {"rope_type": "proportional",
                                             "partial_rotary_factor": 0.25}}})";
  format.sliding_window.ends_with_full_layer = true;
  format.settings.push_back({.key = kKeysAreValues});
  format.settings.push_back({.key = kLayerInputSize,
                             .type = FamilySetting::kInteger,
                             .range = {0, kWidth.max},
                             .gguf_key = "embedding_length_per_layer_input"});
  format.experts = {.switch_key = "enable_moe_block",
                    .size_key = "moe_intermediate_size",
                    .chosen_key = "top_k_experts",
                    .names = {{.router = "router.proj.weight",
                               .gate = "experts.gate_up_proj",
                               .up = "experts.gate_up_proj",
                               .down = "experts.down_proj"},
                              {.router = "router.proj.weight",
                               .gate = "experts.#.gate_proj.weight",
                               .up = "experts.#.up_proj.weight",
                               .down = "experts.#.down_proj.weight"}}};
  format.gguf.architecture = "gemma4";
  format.gguf.module_names.insert(format.gguf.module_names.end(),
                                  {{"layer_scalar", "layer_output_scale.weight"},
                                   {"router.scale", "ffn_gate_inp.scale"},
                                   {"router.per_expert_scale", "ffn_down_exps.scale"},
                                   {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
                                   {"model.embed_tokens_per_layer", "per_layer_token_embd"},
                                   {"model.per_layer_model_projection", "per_layer_model_proj"},
                                   {"model.per_layer_projection_norm", "per_layer_proj_norm"},
                                   {"per_layer_input_gate", "inp_gate"},
                                   {"per_layer_projection", "proj"},
                                   {"post_per_layer_input_norm", "post_norm"}});
  format.gguf.infer = InferForGguf;
  return family;
}

}  // namespace reprise
