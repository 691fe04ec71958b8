#include "engine/checkpoint/config.h"

#include <algorithm>

#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/checkpoint/family_format.h"
#include "engine/checkpoint/folder_files.h"
#include "engine/checkpoint/json_fields.h"
#include "engine/checkpoint/setting_ranges.h"
#include "engine/graph/program.h"
#include "nlohmann/json.hpp"

namespace reprise {
namespace {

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
                                                            {"quantization"},
                                                            {"residual_multiplier", 1},
                                                            {"rope_traditional"},
                                                            {"rotary_pct", 1},
                                                            {"scale_depth"},
                                                            {"scale_emb", 1},
                                                            {"use_bidirectional_attention"}};

constexpr UnsupportedSetting kUnsupportedSamplingSettings[] = {
    {"bad_words_ids"}, {"begin_suppress_tokens"}, {"epsilon_cutoff"},       {"eta_cutoff"},
    {"min_length"},    {"min_new_tokens"},        {"no_repeat_ngram_size"}, {"num_beams", 1},
    {"sequence_bias"}, {"stop_strings"},          {"suppress_tokens"},      {"typical_p", 1}};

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
  // Qwen publishes the first name, and transformers saves the second.
  experts.count =
      fields.Integer(fields.Has("num_experts") ? "num_experts" : "num_local_experts", kCount);
  experts.chosen = fields.Integer("num_experts_per_tok", {1, experts.count});
  experts.mlp_size = fields.Integer(format.size_key, kWidth);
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

Llama3RopeScaling ReadLlama3Scaling(JsonFields& rope, int original_context) {
  Llama3RopeScaling scaling{.original_context = original_context};
  scaling.factor = rope.Number("factor", kFactor);
  scaling.low_frequency_factor = rope.Number("low_freq_factor", kFactor);
  scaling.high_frequency_factor = rope.Number("high_freq_factor", kFactor);
  rope.Expect(scaling.high_frequency_factor > scaling.low_frequency_factor, "high_freq_factor",
              "more than low_freq_factor");
  return scaling;
}

YarnRopeScaling ReadYarn(JsonFields& rope, int original_context, int context) {
  // For the keys read with this, transformers treats 0 as absent.
  const auto unless_zero = [&](const char* key, double fallback) {
    const double number = rope.Number(key, {0, kFactor.max}, 0);
    return number == 0 ? fallback : number;
  };
  YarnRopeScaling yarn{.original_context = original_context};
  yarn.factor = rope.IsNull("factor") ? 1.0 * context / original_context
                                      : rope.Number("factor", {1, kFactor.max});
  yarn.beta_fast = unless_zero("beta_fast", yarn.beta_fast);
  yarn.beta_slow = unless_zero("beta_slow", yarn.beta_slow);
  rope.Expect(yarn.beta_fast >= yarn.beta_slow, "beta_fast", "no less than beta_slow");
  yarn.truncate = rope.Bool("truncate", !rope.IsNull("truncate"));
  const double mscale = unless_zero("mscale", 0);
  const double all_dim = unless_zero("mscale_all_dim", 0);
  const double usual = mscale > 0 && all_dim > 0 ? YarnAttentionFactor(yarn.factor, mscale) /
                                                       YarnAttentionFactor(yarn.factor, all_dim)
                                                 : YarnAttentionFactor(yarn.factor);
  // attn_factor and extrapolation_factor come from the YaRN authors' code. transformers ignores
  // both, but models that state them were trained with them.
  const double multiplier = rope.Number("attn_factor", kFactor, 1);
  rope.Expect(rope.Number("extrapolation_factor", {0, kFactor.max}, 1) == 1, "extrapolation_factor",
              "1");
  rope.Expect(rope.Bool("apply_yarn_scaling", true), "apply_yarn_scaling",
              "true (to turn the sharpening off, set attention_factor to 1 instead)");
  yarn.attention_factor = rope.Number("attention_factor", kFactor, usual * multiplier);
  return yarn;
}

void ReadRopeScaling(JsonFields& fields, JsonFields& rope, ModelConfig& config) {
  const std::string type_key = rope.Has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.Choice(type_key, {"default", "linear", "llama3", "yarn"});
  rope.Expect(rope.Has(type_key) || !rope.Has("factor"), "rope_type", "a type beside the factor");
  for (const char* layer_type : {"full_attention", "sliding_attention"}) {
    rope.Expect(!rope.Has(layer_type), layer_type, "none, because all layers share one RoPE");
  }
  rope.Refuse({"llama_4_scaling_beta"});
  if (type == "default") return;
  if (type == "linear") config.linear_rope_factor = rope.Number("factor", kFactor);
  const std::string key = "original_max_position_embeddings";
  const int original =
      fields.Integer(key, kContext, rope.Integer(key, kContext, config.max_context));
  if (type == "llama3") config.rope_scaling = ReadLlama3Scaling(rope, original);
  if (type == "yarn") {
    fields.Expect(config.rope_theta > 1, "rope_theta", "more than 1");
    config.yarn = ReadYarn(rope, original, config.max_context);
    config.max_context = config.yarn->Extend(config.max_context);
  }
}

// Where a setting is given twice, the order of precedence is that of transformers.
void ReadRope(JsonFields& fields, double default_theta, ModelConfig& config) {
  const bool is_scaled = !fields.Object("rope_scaling").Keys().empty();
  JsonFields parameters = fields.Object("rope_parameters");
  JsonFields rope = is_scaled ? fields.Object("rope_scaling") : parameters;
  parameters.Expect(!is_scaled || !parameters.Has("rope_theta") || rope.Has("rope_theta") ||
                        fields.Has("rope_theta"),
                    "rope_theta", "it inside rope_scaling, which replaces rope_parameters");
  config.rope_theta =
      rope.Number("rope_theta", kTheta, fields.Number("rope_theta", kTheta, default_theta));
  ReadRopeScaling(fields, rope, config);
  for (JsonFields* place : {&fields, &rope}) {
    place->Expect(place->Number("partial_rotary_factor", kFactor, 1) == 1, "partial_rotary_factor",
                  "1, because Reprise rotates whole heads");
  }
  fields.Expect(!fields.Bool("rope_interleaved", false), "rope_interleaved",
                "false, because Reprise pairs the two halves of a head");
}

// How many layers use the sliding window, supposing that the model has one.
int CountSlidingLayers(JsonFields& fields, const SlidingWindowRule& rule, int layers) {
  if (!rule.is_per_layer) return layers;
  if (!fields.Has("layer_types")) {
    if (rule.applies != SlidingWindowRule::kIfSwitchedOn) return layers;
    return layers - std::min<int>(layers, fields.Integer("max_window_layers", {0, kWidth.max},
                                                         rule.default_max_window_layers));
  }
  const std::vector<std::string> types = fields.Strings("layer_types");
  const int sliding = std::ranges::count(types, "sliding_attention");
  fields.Expect(std::ssize(types) == layers &&
                    sliding + std::ranges::count(types, "full_attention") == layers,
                "layer_types", R"("full_attention" or "sliding_attention" for each layer)");
  return sliding;
}

// Returns ModelConfig::sliding_window.
int ReadSlidingWindow(JsonFields& fields, const SlidingWindowRule& rule,
                      const ModelConfig& config) {
  const int sliding_layers = CountSlidingLayers(fields, rule, config.layers);
  const bool is_stated = rule.applies == SlidingWindowRule::kNever
                             ? fields.Has("sliding_window")
                             : !fields.IsNull("sliding_window");
  const bool is_on = rule.applies == SlidingWindowRule::kUnlessNull ||
                     fields.Bool("use_sliding_window", rule.applies == SlidingWindowRule::kNever);
  if (!is_stated || !is_on) {
    fields.Expect(!rule.is_per_layer || !fields.Has("layer_types") || sliding_layers == 0,
                  "layer_types", "no sliding layer, as no sliding_window is in use");
    return 0;
  }
  const int window =
      fields.Integer("sliding_window", {1, kLongestContext}, rule.default_sliding_window);
  if (sliding_layers == 0 || window == 0 || window >= config.max_context) return 0;
  fields.Expect(rule.applies != SlidingWindowRule::kNever, "sliding_window", "none in this family");
  fields.Expect(sliding_layers == config.layers,
                fields.Has("layer_types") ? "layer_types" : "max_window_layers",
                "the sliding window in every layer or in none");
  return window;
}

ModelConfig ReadModel(JsonFields& fields, const FamilyFormat& family) {
  ModelConfig config{.architecture = family.model_type};
  for (const std::string& name : fields.Strings("architectures")) {
    fields.Expect(name.ends_with("ForCausalLM"), "architectures",
                  "a model that generates text (a name that ends in ForCausalLM)");
  }
  fields.Expect(!fields.Has("quantization_config"), "quantization_config",
                "none, because Reprise reads float weights only (use the unquantized model)");
  // Each tensor states its own type, so this only serves to refuse a model early.
  fields.Choice(fields.Has("dtype") ? "dtype" : "torch_dtype", {"bfloat16", "float16", "float32"});
  fields.Choice("transformers_weights", {kWeightsFile, kShardIndexFile});
  config.family_settings =
      ReadFamilySettings(fields, family, &FamilySetting::key, kUnsupportedModelSettings);
  ReadShapes(fields, config);
  if (family.experts) config.experts = ReadExperts(fields, *family.experts, config.layers);
  fields.Choice("hidden_act", {"silu", "swish"});
  config.norm_epsilon = fields.Number("rms_norm_eps", kEpsilon, family.default_norm_epsilon);
  ReadRope(fields, family.default_rope_theta, config);
  // Dual chunk attention is plain attention within one chunk, so the context ends there.
  config.max_context =
      std::min<int>(config.max_context, fields.Object("dual_chunk_attention_config")
                                            .Integer("chunk_size", kContext, config.max_context));
  fields.Expect(fields.Bool("is_causal", true), "is_causal",
                "true, as in a model that generates text");
  config.sliding_window = ReadSlidingWindow(fields, family.sliding_window, config);
  return config;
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

template <typename Read>
absl::Status ReadFields(const std::filesystem::path& path, Read read) {
  ASSIGN_OR_RETURN(const nlohmann::json json, ReadJsonObject(path));
  absl::Status status;
  JsonFields fields(json, status);
  status.Update(read(fields));
  return WithContext(status, path.string());
}

}  // namespace

absl::StatusOr<Configs> ReadModelConfig(FamilyTable families, const std::filesystem::path& folder) {
  Configs configs;
  const auto read_model = [&](JsonFields& fields) -> absl::Status {
    ASSIGN_OR_RETURN(const int family, FindFamily(families, fields.String("model_type")));
    configs.model = ReadModel(fields, families[family]);
    ReadEosTokens(fields, configs.model, configs.generation.eos_tokens);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ReadFields(folder / kConfigFile, read_model));
  return configs;
}

absl::StatusOr<Configs> ReadConfigs(FamilyTable families, const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(Configs configs, ReadModelConfig(families, folder));
  const std::filesystem::path path = folder / kGenerationConfigFile;
  if (NothingExistsAt(path)) return configs;
  RETURN_IF_ERROR(ReadFields(path, [&](JsonFields& fields) {
    configs.generation.sampling = ReadSampling(fields);
    ReadEosTokens(fields, configs.model, configs.generation.eos_tokens);
    const std::string warning = fields.IgnoredDefaultsWarning(kUnsupportedSamplingSettings);
    if (!warning.empty()) configs.warnings.push_back(Cat(path.string(), ": ", warning));
    return absl::OkStatus();
  }));
  return configs;
}

}  // namespace reprise
