// How config.json is read for each family: sliding windows and RoPE scaling.
#include "engine/checkpoint/config.h"

#include <tuple>

#include "engine/base/file.h"
#include "engine/checkpoint/identity.h"
#include "engine/checkpoint/stored_tensors.h"
#include "engine/models/families.h"
#include "engine/models/rope.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"
#include "tests/support/model_folder.h"
#include "tests/support/paths.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using Json = nlohmann::json;
constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

Json ReadTestFile(std::string_view path) {
  return ReadJsonObject(SourcePath(Cat("tests/models/", path))).value();
}

// Reads configs/NAME.json with `changes` applied. The value "absent" removes a field.
absl::StatusOr<ModelConfig> Read(std::string_view name, const Json& changes) {
  Json config = ReadTestFile(Cat("configs/", name, ".json"));
  for (const auto& [key, value] : changes.items()) {
    config[key] = value;
    if (value == "absent") config.erase(key);
  }
  ASSIGN_OR_RETURN(Configs configs,
                   ReadConfigs(FamilyFormats(), ModelFolder(config.dump()).path()));
  return configs.model;
}

Json Fields(std::string_view fields) { return Json::parse(Cat("{", fields, "}")); }

TEST(ConfigTest, EachFamilyHasItsOwnRuleForTheSlidingWindow) {
  const std::tuple<const char*, const char*, int> cases[] = {
      {"mistral", "", 11},
      {"mistral", R"("sliding_window": null)", 0},
      {"mistral", R"("sliding_window": 256)", 0},
      {"mistral", R"("sliding_window": "absent", "max_position_embeddings": 32768)", 4096},
      {"mistral", R"("use_sliding_window": false, "max_window_layers": 2)", 11},
      {"mistral", R"("layer_types": ["full_attention", "full_attention"])", 0},
      {"qwen2", "", 0},
      {"qwen2", R"("use_sliding_window": "absent")", 0},
      {"qwen2", R"("use_sliding_window": true)", 8},
      {"qwen2", R"("use_sliding_window": true, "sliding_window": null)", 0},
      {"qwen2", R"("use_sliding_window": true, "max_window_layers": 70)", 0},
      {"qwen2", R"("use_sliding_window": true, "max_window_layers": "absent")", 0},
      {"qwen2", R"("use_sliding_window": true, "max_window_layers": 2,
                   "layer_types": ["sliding_attention", "sliding_attention"])",
       8},
      // Longer than the stated context, but not than YaRN's.
      {"qwen3_yarn", R"("use_sliding_window": true, "sliding_window": 99, "max_window_layers": 0)",
       99},
      {"llama3", R"("max_position_embeddings": 8192)", 0},
  };
  for (const auto& [name, fields, window] : cases) {
    ASSERT_OK_AND_ASSIGN(const ModelConfig config, Read(name, Fields(fields)));
    EXPECT_EQ(config.sliding_window, window) << name << ": " << fields;
  }
}

TEST(ConfigTest, SomeLayersMaySlide) {
  const std::tuple<const char*, const char*, std::vector<int>> cases[] = {
      {"qwen2", R"("use_sliding_window": true, "max_window_layers": 1)", {0}},
      {"mistral", R"("layer_types": ["sliding_attention", "full_attention"])", {1}},
      {"gpt_oss", R"("layer_types": "absent", "num_hidden_layers": 5)", {1, 3}},
      {"gemma3_text", R"("sliding_window_pattern": "absent", "num_hidden_layers": 14)", {5, 11}},
      {"gemma4_moe", R"("layer_types": "absent", "num_hidden_layers": 8)", {5, 7}},
  };
  for (const auto& [name, fields, full_layers] : cases) {
    ASSERT_OK_AND_ASSIGN(const ModelConfig config, Read(name, Fields(fields)));
    EXPECT_GT(config.sliding_window, 0) << name;
    EXPECT_EQ(config.full_layers, full_layers) << name;
  }
}

TEST(ConfigTest, Gemma4sFullHeadsMayBeGivenAsTransformersSavesThem) {
  const Json saved = Fields(R"("global_head_dim": "absent", "num_global_key_value_heads": "absent",
      "per_layer_config": {"1": {"head_dim": 128, "num_key_value_heads": 1}})");
  ASSERT_OK_AND_ASSIGN(const ModelConfig config, Read("gemma4_moe", saved));
  const ModelConfig sliding = config.ForKind(config.KindOf(0)),
                    full = config.ForKind(config.KindOf(1));
  EXPECT_EQ(std::pair(sliding.kv_heads, sliding.head_size), std::pair(2, 256));
  EXPECT_EQ(std::pair(full.kv_heads, full.head_size), std::pair(1, 128));
}

TEST(ConfigTest, Gemma4RotatesAQuarterOfItsFullHeadsByDefault) {
  for (const char* fields :
       {R"("rope_parameters": null)",
        R"("rope_parameters": "absent", "model_type": "gemma4_unified_text")"}) {
    EXPECT_EQ(Read("gemma4_moe", Fields(fields)).value().rope.rotated_share, 0.25F) << fields;
  }
}

TEST(ConfigTest, AHybridsFullLayersAreListedOrPeriodic) {
  const std::pair<const char*, std::vector<int>> cases[] = {
      {"", {1}},
      {R"("num_hidden_layers": 9, "full_attention_interval": "absent")", {3, 7}},
      {R"("layer_types": ["full_attention", "linear_attention", "full_attention"])", {0, 2}}};
  for (const auto& [fields, full_layers] : cases) {
    EXPECT_EQ(Read("qwen3_next", Fields(fields)).value().full_layers, full_layers) << fields;
  }
}

TEST(ConfigTest, AHybridRotatesAQuarterOfAHeadUnlessItSaysOtherwise) {
  const std::pair<const char*, int> cases[] = {
      {R"("partial_rotary_factor": "absent")", 64},
      {R"("partial_rotary_factor": 1)", 256},
      {R"("rope_parameters": {"partial_rotary_factor": 0.5})", 128},
      {R"("rope_scaling": {"rope_type": "yarn", "factor": 4})", 64}};
  for (const auto& [fields, size] : cases) {
    EXPECT_EQ(Read("qwen3_next", Fields(fields)).value().rope.rotated_size, size) << fields;
  }
}

TEST(ConfigTest, AHybridThatDiffersIsRefusedByTheKey) {
  for (const char* fields :
       {R"("linear_key_head_dim": 64)", R"("linear_value_head_dim": 256)",
        R"("linear_conv_kernel_dim": 3)", R"("linear_num_value_heads": 3)",
        R"("full_attention_interval": 4)", R"("partial_rotary_factor": 0)",
        R"("layer_types": ["full_attention"])", R"("attn_output_gate": false)",
        R"("attention_bias": true)",
        R"("layer_types": ["full_attention", "sliding_attention", "linear_attention"])",
        R"("output_gate_type": "sigmoid")"}) {
    const Json changes = Fields(fields);
    EXPECT_TRUE(
        FailsWith(Read("qwen3_next", changes), kInvalid, changes.begin().key() + ": expected"));
  }
}

// The scalars are those of the models' config.json.
TEST(ConfigTest, AGgufFileOfGemma3GetsThePublishedQueryScalar) {
  const FamilyFormat& family = FamilyFormats()[FindFamily(FamilyFormats(), "gemma3").value()];
  ModelConfig of_27b = {.layers = 62, .hidden_size = 5376, .query_heads = 32, .head_size = 128};
  ModelConfig of_12b = {.layers = 48, .hidden_size = 3840, .query_heads = 16, .head_size = 256};
  for (const auto& [config, scalar] : {std::pair{&of_27b, 168}, {&of_12b, 256}}) {
    family.gguf.infer(StoredTensors({}), *config);
    EXPECT_EQ(config->family_settings.at("query_pre_attn_scalar"), scalar);
  }
}

TEST(ConfigTest, RefusesUnsupportedAndContradictorySettings) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {"gemma3_text", R"("attn_logit_softcapping": 50.0)", "attn_logit_softcapping"},
      {"gemma3_text", R"("hidden_activation": "silu")", "hidden_activation"},
      {"gemma3_text", R"("sliding_window": null)", "sliding_window"},
      {"gemma3_text", R"("rope_parameters": {"rope_theta": 9})", "a RoPE for each type of layer"},
      {"gemma4_moe", R"("use_bidirectional_attention": "all")", "use_bidirectional_attention"},
      {"gemma4_moe", R"("num_kv_shared_layers": 2)", "num_kv_shared_layers"},
      {"gemma4_moe", R"("per_layer_config": {"1": {"sliding_window": 4}})", "only the heads"},
      {"gemma4_e", R"("text_config": {"hidden_size": 8})", "text_config.num_hidden_layers"},
      {"gemma4_moe", R"("rope_scaling": {"rope_type": "linear", "factor": 2})", "rope_scaling"},
      {"gemma4_e", R"("text_config": {"model_type": "llama"})", "text_config.model_type"},
      {"gemma4_e", R"("text_config": {"quantization_config": {"bits": 4}})",
       "text_config.quantization_config"},
      {"gpt_oss", R"("quantization_config": {"quant_method": "hqq"})", "quant_method"},
      {"mixtral", R"("quantization_config": {"quant_method": "mxfp4"})", "quantization_config"},
      {"mistral", R"("layer_types": ["full_attention", "linear_attention"])", "for each layer"},
      {"mistral", R"("layer_types": ["sliding_attention"])", "for each layer"},
      {"mistral", R"("sliding_window": 0)", "sliding_window"},
      {"llama3", R"("sliding_window": 8)", "sliding_window: expected none"},
      {"qwen2", R"("rope_scaling": {"type": "yarn"})", "rope_scaling.factor"},
      {"qwen2", R"("rope_scaling": {"type": "yarn", "factor": 0.5})", "rope_scaling.factor"},
      {"qwen2", R"("rope_scaling": {"type": "yarn", "factor": 2, "beta_slow": 40})", "beta_fast"},
      {"qwen2", R"("rope_scaling": {"type": "yarn", "factor": 2, "extrapolation_factor": 0})",
       "extrapolation_factor"},
      {"qwen2", R"("rope_parameters": {"full_attention": {"rope_theta": 9}})", "share one RoPE"},
      {"qwen2", R"("rope_scaling": {"type": "yarn", "factor": 2, "apply_yarn_scaling": false})",
       "apply_yarn_scaling"},
      {"mistral", R"("rope_parameters": {"llama_4_scaling_beta": 0.1})", "llama_4_scaling_beta"},
      {"llama3", R"("scale_emb": 12)", "scale_emb: expected none, because this setting changes"},
      {"llama3", R"("attn_logit_softcapping": 50.0)", "attn_logit_softcapping"},
      {"llama3", R"("alibi": true)", "alibi"},
      {"llama3", R"("quantization": {"group_size": 64, "bits": 4})", "quantization"},
      {"llama3", R"("transformers_weights": "tuned.safetensors")", "transformers_weights"},
      {"qwen2", R"("is_causal": false)", "is_causal"},
      {"qwen3_yarn", R"("rope_theta": 1)", "rope_theta"},
      {"qwen2", R"("model_type": "unheard_of", "hidden_size": "absent")",
       R"(", found "unheard_of")"},
  };
  for (const auto& [name, fields, message] : cases) {
    EXPECT_TRUE(FailsWith(Read(name, Fields(fields)), kInvalid, message)) << fields;
  }
}

TEST(ConfigTest, YarnMatchesTransformers) {
  const Json cases = ReadTestFile("expected/yarn.json")["cases"];
  ASSERT_FALSE(cases.empty());
  for (const Json& row : cases) {
    SCOPED_TRACE(row[0].dump());
    ASSERT_OK_AND_ASSIGN(const ModelConfig config, Read("qwen3_yarn", row[0]));
    EXPECT_DOUBLE_EQ(config.rope.yarn.value().attention_factor, row[1].get<double>());
    const std::vector<float> found = RopeFrequencies(config.rope, config.head_size);
    ASSERT_EQ(found.size(), row[2].size());
    for (size_t i = 0; i < found.size(); ++i)
      EXPECT_FLOAT_EQ(found[i], row[2][i].get<float>()) << i;
  }
}

// Qwen's model cards promise 131,072 tokens from this rope_scaling, with no other change.
TEST(ConfigTest, YarnLengthensTheContext) {
  Json changes = Fields(R"("rope_scaling": {"type": "yarn", "factor": 4.0,
                                            "original_max_position_embeddings": 32768})");
  for (const auto& [stated, context] :
       {std::pair(32768, 131072), {40960, 131072}, {131072, 131072}, {200000, 200000}}) {
    changes["max_position_embeddings"] = stated;
    EXPECT_EQ(Read("qwen2", changes).value().max_context, context);
  }
  changes["rope_scaling"]["factor"] = 1e6;
  EXPECT_EQ(Read("qwen2", changes).value().max_context, 1 << 24);
}

// 1 / (1 + ln(4) / 10) cancels YaRN's usual attention factor.
TEST(ConfigTest, YarnsOwnAttnFactorMultipliesTheUsualOne) {
  const Json changes =
      Fields(R"("rope_scaling": {"type": "yarn", "factor": 4, "attn_factor": 0.8782488562869419})");
  EXPECT_NEAR(Read("qwen3_yarn", changes).value().rope.yarn.value().attention_factor, 1, 1e-12);
}

TEST(ConfigTest, TheContextEndsWhereDualChunkAttentionWouldBegin) {
  const Json changes = Fields(R"("dual_chunk_attention_config": {"chunk_size": 100})");
  EXPECT_EQ(Read("qwen2", changes).value().max_context, 100);
}

TEST(ConfigTest, DivisorsSlowEachFrequency) {
  const ModelConfig config = {.head_size = 4, .rope = {.theta = 16, .divisors = {2, 8}}};
  EXPECT_EQ(RopeFrequencies(config.rope, config.head_size),
            (std::vector<float>{1.0F / 2, 0.25F / 8}));
}

TEST(ConfigTest, TheWindowAndTheScalingArePartOfAModelsIdentity) {
  const auto identity = [](const ModelConfig& config) { return IdentityOf({.config = config}, 0); };
  EXPECT_NE(identity({.sliding_window = 8}), identity({.sliding_window = 9}));
  EXPECT_NE(identity({.full_layers = {1}}), identity({.full_layers = {2}}));
  EXPECT_NE(identity({.sliding_heads = {{.rope = {2}}}}),
            identity({.sliding_heads = {{.rope = {4}}}}));
  const auto with_rope = [&](const Rope& rope) { return identity({.rope = rope}); };
  EXPECT_NE(with_rope({.linear_factor = 2}), with_rope({.linear_factor = 4}));
  EXPECT_NE(with_rope({.divisors = {1, 2}}), with_rope({.divisors = {1, 3}}));
  EXPECT_NE(with_rope({.yarn = YarnRopeScaling{}}), with_rope({}));
  EXPECT_NE(with_rope({.yarn = YarnRopeScaling{}}), with_rope({.yarn = {{.attention_factor = 2}}}));
}

}  // namespace
}  // namespace reprise
