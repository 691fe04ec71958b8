#include "tests/support/model_folder.h"

#include <cstdlib>
#include <fstream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/base/check.h"
#include "engine/base/status.h"
#include "engine/models/families.h"

namespace reprise {
namespace {

// A member of a JSON object, to follow another member.
std::string Member(std::string_view key, double number) {
  return absl::StrFormat(R"(, "%s": %.17g)", std::string(key), number);
}

std::string FlagMember(std::string_view key, bool flag) {
  return Cat(", \"", key, "\": ", flag ? "true" : "false");
}

std::string RopeScalingJson(const ModelConfig& config) {
  constexpr char kOriginalContext[] = "original_max_position_embeddings";
  if (const auto& llama3 = config.rope.llama3) {
    return Cat(R"({"rope_type": "llama3")", Member("factor", llama3->factor),
               Member("low_freq_factor", llama3->low_frequency_factor),
               Member("high_freq_factor", llama3->high_frequency_factor),
               Member(kOriginalContext, llama3->original_context), "}");
  }
  if (const auto& yarn = config.rope.yarn) {
    return Cat(R"({"rope_type": "yarn")", Member("factor", yarn->factor),
               Member(kOriginalContext, yarn->original_context), "}");
  }
  if (config.rope.rotated_share < 1) {
    return Cat(R"({"rope_type": "proportional")",
               Member("partial_rotary_factor", config.rope.rotated_share), "}");
  }
  if (config.rope.linear_factor == 1) return "null";
  return Cat(R"({"rope_type": "linear")", Member("factor", config.rope.linear_factor), "}");
}

std::string ExpertsJson(const ModelConfig& config) {
  const Experts& experts = config.experts;
  if (experts.count == 0) return "";
  return Cat(Member("num_local_experts", experts.count),
             Member("num_experts_per_tok", experts.chosen), Member("top_k_experts", experts.chosen),
             FlagMember("enable_moe_block", true),
             Member("moe_intermediate_size", experts.mlp_size),
             Member("shared_expert_intermediate_size", experts.shared_mlp_size),
             FlagMember("norm_topk_prob", experts.normalize), R"(, "mlp_only_layers": [)",
             absl::StrJoin(experts.dense_layers, ", "), "]");
}

// The window, and a Gemma's two kinds of heads.
std::string AttentionJson(const ModelConfig& config, const SlidingWindowRule& rule) {
  const ModelConfig sliding = config.ForKind({.slides = true});
  std::string json =
      Member("num_key_value_heads", sliding.kv_heads) + Member("head_dim", sliding.head_size);
  if (rule.kinds_differ) {
    json += Cat(Member("global_head_dim", config.head_size),
                Member("num_global_key_value_heads", config.kv_heads),
                Member("rope_local_base_freq", sliding.rope.theta),
                Member("num_kv_shared_layers", config.kv_sharing.layers),
                FlagMember("use_double_wide_mlp", config.kv_sharing.mlp_size > config.mlp_size));
  }
  if (const auto& heads = config.delta_net) {
    json += Cat(Member("linear_num_key_heads", heads->key_heads),
                Member("linear_num_value_heads", heads->value_heads),
                Member("partial_rotary_factor", 1.0 * config.rope.rotated_size / config.head_size));
  }
  if (rule.period > 0 || !config.full_layers.empty()) {
    std::vector<std::string> types(config.layers, R"("full_attention")");
    for (int layer = 0; layer < config.layers; ++layer) {
      if (config.KindOf(layer).slides) types[layer] = R"("sliding_attention")";
      if (config.KindOf(layer).is_recurrent) types[layer] = R"("linear_attention")";
    }
    json += Cat(R"(, "layer_types": [)", absl::StrJoin(types, ", "), "]");
  }
  if (config.sliding_window == 0) return json + R"(, "sliding_window": null)";
  return json + Member("sliding_window", config.sliding_window) +
         FlagMember("use_sliding_window", true) + Member("max_window_layers", 0);
}

}  // namespace

std::string ConfigJsonOf(const ModelConfig& config) {
  std::string json = Cat(R"({"model_type": ")", config.architecture, R"(", "rope_scaling": )",
                         RopeScalingJson(config));
  json += Member("num_hidden_layers", config.layers);
  json += Member("hidden_size", config.hidden_size);
  json += Member("intermediate_size", config.mlp_size);
  json += Member("num_attention_heads", config.query_heads);
  json += Member("vocab_size", config.embedding_rows);
  json += Member("max_position_embeddings", config.max_context);
  json += Member("rms_norm_eps", config.norm_epsilon);
  json += Member("rope_theta", config.rope.theta);
  json += FlagMember("tie_word_embeddings", config.tied_embeddings);
  const int family = FindFamily(FamilyFormats(), config.architecture).value();
  json += AttentionJson(config, FamilyFormats()[family].sliding_window);
  for (const FamilySetting& setting : FamilyFormats()[family].settings) {
    if (!config.family_settings.contains(setting.key)) continue;
    const double value = config.family_settings.at(setting.key);
    json += setting.type == FamilySetting::kFlag ? FlagMember(setting.key, value != 0)
                                                 : Member(setting.key, value);
  }
  return json + ExpertsJson(config) + "}";
}

ModelFolder::ModelFolder(std::string_view config_json) {
  std::string name = std::filesystem::temp_directory_path() / "reprise model XXXXXX";
  REPRISE_CHECK(mkdtemp(name.data()) != nullptr);
  path_ = name;
  Save("config.json", config_json);
}

ModelFolder::~ModelFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void ModelFolder::Save(std::string_view file, std::string_view contents) const {
  std::filesystem::create_directories((path_ / file).parent_path());
  std::ofstream(path_ / file, std::ios::binary) << contents;
}

}  // namespace reprise
