#include "engine/checkpoint/config.h"

#include <algorithm>
#include <limits>

#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/checkpoint/absent.h"
#include "engine/checkpoint/json_fields.h"
#include "engine/graph/program.h"
#include "nlohmann/json.hpp"

namespace reprise {
namespace {

constexpr JsonFields::Range<int64_t> kCount = {1, 1024};
constexpr JsonFields::Range<int64_t> kWidth = {1, 1 << 20};
constexpr JsonFields::Range<int64_t> kContext = {2, 1 << 24};  // FP32 holds each position exactly.
constexpr JsonFields::Range<double> kFactor = {1e-6, 1e6};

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
  config.attention_bias = fields.Bool("attention_bias", false);
  config.mlp_bias = fields.Bool("mlp_bias", false);
}

Llama3RopeScaling ReadLlama3Scaling(JsonFields& rope) {
  Llama3RopeScaling scaling;
  scaling.factor = rope.Number("factor", kFactor);
  scaling.low_frequency_factor = rope.Number("low_freq_factor", kFactor);
  scaling.high_frequency_factor = rope.Number("high_freq_factor", kFactor);
  rope.Expect(scaling.high_frequency_factor > scaling.low_frequency_factor, "high_freq_factor",
              "more than low_freq_factor");
  scaling.original_context = rope.Integer("original_max_position_embeddings", kContext);
  return scaling;
}

// Where a setting is given twice, the order of precedence is that of transformers.
void ReadRope(JsonFields& fields, ModelConfig& config) {
  constexpr JsonFields::Range<double> kTheta = {1, 1e15};
  const bool is_scaled = !fields.Object("rope_scaling").Keys().empty();
  JsonFields parameters = fields.Object("rope_parameters");
  JsonFields rope = is_scaled ? fields.Object("rope_scaling") : parameters;
  parameters.Expect(!is_scaled || !parameters.Has("rope_theta") || rope.Has("rope_theta") ||
                        fields.Has("rope_theta"),
                    "rope_theta", "it inside rope_scaling, which replaces rope_parameters");
  config.rope_theta = rope.Number("rope_theta", kTheta, fields.Number("rope_theta", kTheta, 1e4));
  const std::string type_key = rope.Has("rope_type") ? "rope_type" : "type";
  if (rope.Choice(type_key, {"default", "llama3"}) == "llama3") {
    config.rope_scaling = ReadLlama3Scaling(rope);
  }
  rope.Expect(rope.Has(type_key) || !rope.Has("factor"), "rope_type", "a type beside the factor");
  for (JsonFields* place : {&fields, &rope}) {
    place->Expect(place->Number("partial_rotary_factor", kFactor, 1) == 1, "partial_rotary_factor",
                  "1, because Reprise rotates whole heads");
  }
  fields.Expect(!fields.Bool("rope_interleaved", false), "rope_interleaved",
                "false, because Reprise pairs the two halves of a head");
}

void RefuseSlidingWindow(JsonFields& fields, const ModelConfig& config) {
  for (const std::string& type : fields.Strings("layer_types")) {
    fields.Expect(type == "full_attention", "layer_types",
                  "\"full_attention\" for every layer, because Reprise has no sliding window");
  }
  if (fields.Has("layer_types") || !fields.Bool("use_sliding_window", true)) return;
  const int64_t window = fields.Integer("sliding_window", kContext, config.max_context);
  const int64_t full_layers = fields.Integer("max_window_layers", {0, kCount.most}, 0);
  fields.Expect(window >= config.max_context || full_layers >= config.layers, "sliding_window",
                "none, because Reprise has no sliding window");
}

ModelConfig ReadModel(JsonFields& fields) {
  ModelConfig config{.architecture = fields.String("model_type")};
  for (const std::string& name : fields.Strings("architectures")) {
    fields.Expect(name.ends_with("ForCausalLM"), "architectures",
                  "a model that generates text (a name that ends in ForCausalLM)");
  }
  fields.Expect(!fields.Has("quantization_config"), "quantization_config",
                "none, because Reprise reads float weights only (use the unquantized model)");
  // Each tensor states its own type, so this only serves to refuse a model early.
  fields.Choice(fields.Has("dtype") ? "dtype" : "torch_dtype", {"bfloat16", "float16", "float32"});
  ReadShapes(fields, config);
  fields.Choice("hidden_act", {"silu", "swish"});
  config.norm_epsilon = fields.Number("rms_norm_eps", {1e-30, 1}, 1e-6);
  ReadRope(fields, config);
  RefuseSlidingWindow(fields, config);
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
  settings.temperature = fields.Number("temperature", {0, kFactor.most}, 1);
  if (!fields.Bool("do_sample", true)) settings.temperature = 0;
  settings.min_p = fields.Number("min_p", {0, 1}, 0);
  // Some files write "no limit" as -1.
  settings.top_k =
      std::max<int64_t>(fields.Integer("top_k", {-1, std::numeric_limits<int32_t>::max()}, 0), 0);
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
  read(fields);
  return WithContext(status, path.string());
}

}  // namespace

absl::StatusOr<Configs> ReadConfigs(const std::filesystem::path& folder) {
  Configs configs;
  const auto read_model = [&](JsonFields& fields) {
    configs.model = ReadModel(fields);
    ReadEosTokens(fields, configs.model, configs.generation.eos_tokens);
  };
  const auto read_generation = [&](JsonFields& fields) {
    configs.generation.sampling = ReadSampling(fields);
    ReadEosTokens(fields, configs.model, configs.generation.eos_tokens);
  };
  if (absl::Status status = ReadFields(folder / "config.json", read_model); !status.ok()) {
    // The usual cause is a model of quite another family, so say which it is.
    const std::string& type = configs.model.architecture;
    return type.empty() ? status
                        : InvalidArgument(status.message(), " (model_type ", Quoted(type), ")");
  }
  if (const auto path = folder / "generation_config.json"; !IsAbsent(path)) {
    RETURN_IF_ERROR(ReadFields(path, read_generation));
  }
  return configs;
}

}  // namespace reprise
