#include "engine/checkpoint/config.h"

#include <algorithm>

#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/checkpoint/attention_config.h"
#include "engine/checkpoint/family_format.h"
#include "engine/checkpoint/folder_files.h"
#include "engine/checkpoint/json_fields.h"
#include "engine/checkpoint/setting_ranges.h"
#include "engine/graph/program.h"
#include "nlohmann/json.hpp"

namespace reprise {
namespace {

constexpr char kTextConfig[] = "text_config";
constexpr char kQuantizationConfig[] = "quantization_config";

// Models that ship their own code may use these settings under a supported model_type. A family
// that lists one in FamilyFormat::settings is exempt from its refusal.
constexpr UnsupportedSetting kUnsupportedModelSettings[] = {{"alibi"},
                                                            {"attention_chunk_size"},
                                                            {"attention_multiplier"},
                                                            {"attn_logit_softcapping"},
                                                            {"clip_qkv"},
                                                            {"embedding_multiplier", 1},
                                                            {"final_logit_softcapping"},
                                                            {"llama_4_scaling"},
                                                            {"logit_scale", 1},
                                                            {"logits_scaling", 1},
                                                            {"no_rope_layer_interval"},
                                                            {"residual_multiplier", 1},
                                                            {"rope_traditional"},
                                                            {"rotary_pct", 1},
                                                            {"scale_depth"},
                                                            {"scale_emb", 1},
                                                            {"use_bidirectional_attention"}};

constexpr UnsupportedSetting kUnsupportedSamplingSettings[] = {
    {"bad_words_ids"}, {"begin_suppress_tokens"}, {"epsilon_cutoff"},       {"eta_cutoff"},
    {"min_length"},    {"min_new_tokens"},        {"no_repeat_ngram_size"}, {"num_beams", 1},
    {"sequence_bias"}, {"stop_strings"},          {"typical_p", 1}};

void ReadShapes(JsonFields& fields, ModelConfig& config) {
  config.layers = fields.Integer("num_hidden_layers", kCount);
  config.hidden_size = fields.Integer("hidden_size", kWidth);
  config.mlp_size = fields.Integer("intermediate_size", kWidth);
  config.query_heads = fields.Integer("num_attention_heads", kCount);
  config.kv_heads = fields.Integer("num_key_value_heads", kCount, config.query_heads);
  fields.Expect(config.query_heads % config.kv_heads == 0, "num_key_value_heads",
                Cat("a divisor of the ", config.query_heads, " attention heads"));
  config.head_size = fields.Integer("head_dim", kCount, config.hidden_size / config.query_heads);
  fields.Expect(config.head_size > 0 && config.head_size % 2 == 0, "head_dim", "an even size");
  config.embedding_rows = fields.Integer("vocab_size", {1, StepLimits::kSeenTokens});
  config.max_context = fields.Integer("max_position_embeddings", kContext);
  config.tied_embeddings = fields.Bool("tie_word_embeddings", false);
}

Experts ReadExperts(JsonFields& fields, const ExpertFormat& format, int layers) {
  Experts experts;
  if (!format.switch_key.empty() && !fields.Bool(format.switch_key, false)) return experts;
  // Qwen publishes the first name, and transformers saves the second.
  experts.count =
      fields.Integer(fields.Has("num_experts") ? "num_experts" : "num_local_experts", kCount);
  experts.chosen = fields.Integer(format.chosen_key, {1, experts.count});
  experts.mlp_size = fields.Integer(format.size_key, kWidth);
  if (format.has_shared_expert) {
    experts.shared_mlp_size = fields.Integer("shared_expert_intermediate_size", kWidth);
  }
  experts.normalize = format.normalize_key.empty() || fields.Bool(format.normalize_key, false);
  if (!format.may_have_dense_layers) return experts;
  const std::vector<int64_t> listed = fields.Integers("mlp_only_layers", {0, kCount.max});
  const int64_t period = fields.Integer("decoder_sparse_step", kCount, 1);
  for (int layer = 0; layer < layers; ++layer) {
    if (std::ranges::count(listed, layer) > 0 || (layer + 1) % period != 0) {
      experts.dense_layers.push_back(layer);
    }
  }
  return experts;
}

bool IsBareDecoder(const std::string& class_name) { return class_name.ends_with("Model"); }

// Refuses a checkpoint with a head that Reprise lacks, or whose weights it cannot read.
void CheckKindOfCheckpoint(JsonFields& fields) {
  for (const std::string& name : fields.Strings("architectures")) {
    const bool wraps_text = fields.Has(kTextConfig) && name.ends_with("ForConditionalGeneration");
    fields.Expect(wraps_text || name.ends_with("ForCausalLM") || IsBareDecoder(name),
                  "architectures",
                  "a model that generates text (a name that ends in ForCausalLM) or embeddings");
  }
  fields.Expect(!fields.Has("quantization"), "quantization",
                "none, because Reprise does not read MLX's formats");
  // Each tensor states its own type, so this only serves to refuse a model early.
  fields.Choice(fields.Has("dtype") ? "dtype" : "torch_dtype", {"bfloat16", "float16", "float32"});
  fields.Choice("transformers_weights", {kWeightsFile, kShardIndexFile});
}

ModelConfig ReadTextModel(JsonFields& fields, const FamilyFormat& family) {
  ModelConfig config{.architecture = family.model_type};
  config.family_settings =
      ReadFamilySettings(fields, family, &FamilySetting::key, kUnsupportedModelSettings);
  ReadShapes(fields, config);
  if (family.experts) config.experts = ReadExperts(fields, *family.experts, config.layers);
  if (family.uses_gelu) {
    fields.Choice("hidden_activation", {"gelu_pytorch_tanh"});
  } else {
    fields.Choice("hidden_act", {"silu", "swish"});
  }
  config.norm_epsilon = fields.Number("rms_norm_eps", kEpsilon, 1e-6);
  ReadAttentionConfig(fields, family, config);
  return config;
}

// The text model's settings, with the family's defaults for those that are absent.
nlohmann::json WithDefaults(const nlohmann::json& stated, const FamilyFormat& family) {
  nlohmann::json settings = nlohmann::json::parse(family.defaults);
  const nlohmann::json default_rope = settings["rope_parameters"];
  if (stated.is_object()) settings.update(stated);
  if (settings["rope_parameters"].is_null()) settings["rope_parameters"] = default_rope;
  // Only an image's tokens then see each other, and there are none.
  if (settings["use_bidirectional_attention"] == "vision")
    settings["use_bidirectional_attention"] = false;
  return settings;
}

void ReadEosTokens(JsonFields& fields, const ModelConfig& config, std::vector<int32_t>& tokens) {
  std::ranges::copy(fields.Integers("eos_token_id", {0, config.embedding_rows - 1}),
                    std::back_inserter(tokens));
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
}

SamplingSettings ReadSampling(JsonFields& fields) {
  SamplingSettings settings;
  settings.temperature = fields.Number("temperature", kTemperature, 1);
  if (!fields.Bool("do_sample", true)) settings.temperature = 0;
  settings.min_p = fields.Number("min_p", {0, 1}, 0);
  settings.top_k = std::max<int64_t>(fields.Integer("top_k", kTopK, 0), 0);
  settings.top_p = fields.Number("top_p", {0, 1}, 1);
  settings.repetition_penalty = fields.Number("repetition_penalty", kFactor, 1);
  settings.presence_penalty = fields.Number("presence_penalty", {-2, 2}, 0);
  settings.frequency_penalty = fields.Number("frequency_penalty", {-2, 2}, 0);
  return settings;
}

absl::StatusOr<Configs> ParseConfig(FamilyTable families, const nlohmann::json& json) {
  absl::Status status;
  JsonFields whole(json, status);
  const absl::StatusOr<int> index = FindFamily(families, whole.String("model_type"));
  status.Update(index.status());
  RETURN_IF_ERROR(status);
  const FamilyFormat& family = families[*index];
  CheckKindOfCheckpoint(whole);

  const bool is_nested = whole.Has(kTextConfig) && !family.other_model_types.empty();
  const nlohmann::json settings = WithDefaults(is_nested ? json[kTextConfig] : json, family);
  JsonFields text(settings, status, is_nested ? Cat(kTextConfig, ".") : "");
  if (is_nested) {
    CheckKindOfCheckpoint(text);
    text.Expect(FindFamily(families, text.String("model_type", family.model_type)) == index,
                "model_type", Quoted(family.model_type));
  }
  Configs configs = {
      .is_bare_decoder = std::ranges::any_of(whole.Strings("architectures"), IsBareDecoder),
      .has_own_decoder_code = json.contains("auto_map") && json["auto_map"].contains("AutoModel")};
  if (JsonFields& fields = whole.Has(kQuantizationConfig) ? whole : text;
      fields.Has(kQuantizationConfig)) {
    configs.packing = ReadPacking(fields.Object(kQuantizationConfig),
                                  family.experts && family.experts->may_be_mxfp4);
  }
  configs.model = ReadTextModel(text, family);
  configs.model.tied_embeddings = whole.Bool("tie_word_embeddings", configs.model.tied_embeddings);
  for (JsonFields* fields : {&whole, &text}) {
    ReadEosTokens(*fields, configs.model, configs.generation.eos_tokens);
  }
  RETURN_IF_ERROR(status);
  return configs;
}

}  // namespace

absl::StatusOr<Configs> ReadModelConfig(FamilyTable families, const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kConfigFile;
  ASSIGN_OR_RETURN(const nlohmann::json json, ReadJsonObject(path));
  absl::StatusOr<Configs> configs = ParseConfig(families, json);
  RETURN_IF_ERROR(WithContext(configs.status(), path.string()));
  RETURN_IF_ERROR(ReadModelOptFile(folder, configs->packing));
  return configs;
}

absl::StatusOr<Configs> ReadConfigs(FamilyTable families, const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(Configs configs, ReadModelConfig(families, folder));
  const std::filesystem::path path = folder / kGenerationConfigFile;
  if (NothingExistsAt(path)) return configs;
  ASSIGN_OR_RETURN(const nlohmann::json json, ReadJsonObject(path));
  absl::Status status;
  JsonFields fields(json, status);
  configs.generation.sampling = ReadSampling(fields);
  configs.generation.suppressed_tokens = ReadSuppressedTokens(fields, "suppress_tokens");
  ReadEosTokens(fields, configs.model, configs.generation.eos_tokens);
  RETURN_IF_ERROR(WithContext(status, path.string()));
  const std::string warning = fields.IgnoredDefaultsWarning(kUnsupportedSamplingSettings);
  if (!warning.empty()) configs.warnings.push_back(Cat(path.string(), ": ", warning));
  return configs;
}

}  // namespace reprise
