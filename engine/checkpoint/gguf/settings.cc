#include "engine/checkpoint/gguf/settings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>
#include <type_traits>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/checkpoint/hybrid_config.h"
#include "engine/checkpoint/json_fields.h"
#include "engine/checkpoint/setting_ranges.h"
#include "engine/graph/program.h"
#include "nlohmann/json.hpp"

namespace reprise::gguf {
namespace {

// A family that has one of these as a FamilySetting::gguf_key is exempt from its refusal.
constexpr UnsupportedSetting kUnsupportedModelSettings[] = {
    {"attention.clamp_kqv"},         {"attention.max_alibi_bias"}, {"attention.output_scale"},
    {"attention.temperature_scale"}, {"attn_logit_softcapping"},   {"embedding_scale", 1},
    {"final_logit_softcapping"},     {"logit_scale", 1},           {"residual_scale", 1},
    {"rope.scaling.alpha"},          {"attention.scale"},          {"use_parallel_residual"}};
constexpr UnsupportedSetting kUnsupportedSamplingSettings[] = {{"sampling.mirostat"},
                                                               {"sampling.xtc_probability"}};

// More than there can be layers or suppressed tokens, and fewer than a vocabulary has.
constexpr int64_t kMaxListedIntegers = 16384;

// The keys that start with `prefix`, without it, for JsonFields to check. Arrays are left
// empty, except short ones of integers.
nlohmann::json ToJson(const Metadata& metadata, std::string_view prefix) {
  const auto convert = []<typename T>(const T& value) -> nlohmann::json {
    if constexpr (std::is_same_v<T, Array>) {
      const auto integers = value.count <= kMaxListedIntegers ? value.Integers() : std::nullopt;
      return integers.value_or(std::vector<int32_t>());
    } else {
      return value;
    }
  };
  nlohmann::json object = nlohmann::json::object();
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(prefix))
      object[Cat(key.substr(prefix.size()))] = std::visit(convert, value);
  }
  return object;
}

template <typename Read>
absl::Status ReadKeys(const Metadata& metadata, const std::string& prefix, Read read) {
  const nlohmann::json json = ToJson(metadata, prefix);
  absl::Status status;
  JsonFields fields(json, status, prefix);
  read(fields);
  return status;
}

FamilyFormat ReadFamily(FamilyTable families, const Metadata& metadata, JsonFields& general) {
  general.Choice("type", {"model"});
  const std::string architecture = general.String("architecture");
  const bool has_experts =
      ToJson(metadata, architecture + ".").value("expert_count", nlohmann::json(0)) != 0;
  std::optional<FamilyFormat> found;
  std::vector<std::string> names;
  for (const FamilyFormat& family : families) {
    if (family.gguf.architecture.empty()) continue;
    if (std::ranges::count(names, family.gguf.architecture) == 0)
      names.push_back(family.gguf.architecture);
    if (family.gguf.architecture != architecture) continue;
    if (!found || family.experts.has_value() == has_experts) found = family;
  }
  general.Expect(found.has_value(), "architecture",
                 Cat("\"", absl::StrJoin(names, "\" or \""), "\""));
  return found.value_or(FamilyFormat());
}

SamplingSettings ReadSampling(JsonFields& general) {
  SamplingSettings settings;
  settings.temperature = general.Number("sampling.temp", kTemperature, 1);
  settings.top_k = std::max<int64_t>(general.Integer("sampling.top_k", kTopK, 0), 0);
  settings.top_p = general.Number("sampling.top_p", {0, 1}, 1);
  settings.min_p = general.Number("sampling.min_p", {0, 1}, 0);
  settings.repetition_penalty = general.Number("sampling.penalty_repeat", kFactor, 1);
  return settings;
}

// Refuses any value of `key` but `usual`, which is the only one that Reprise implements.
void ExpectOnly(JsonFields& fields, const std::string& key, double usual, std::string_view why) {
  constexpr double kLargest = std::numeric_limits<double>::max();
  fields.Expect(fields.Number(key, {-kLargest, kLargest}, usual) == usual, key,
                Cat(usual, ", because ", why));
}

std::optional<Pooling> ReadPooling(JsonFields& fields) {
  constexpr std::array<std::optional<Pooling>, 4> kByNumber = {std::nullopt, Pooling::kMean,
                                                               Pooling::kFirst, Pooling::kLast};
  const int64_t number = fields.Integer("pooling_type", {0, kCount.max}, 0);
  const bool is_known = number < std::ssize(kByNumber);
  fields.Expect(is_known, "pooling_type", "0 to 3, because Reprise has no head that ranks");
  return is_known ? kByNumber[number] : std::nullopt;
}

void RefuseOtherKindsOfModel(JsonFields& fields) {
  fields.Expect(fields.Bool("attention.causal", true), "attention.causal", "true");
  fields.Expect(!fields.Has("attention.rope_pattern"), "attention.rope_pattern",
                "none, because Reprise needs RoPE in every layer");
}

void ReadSlidingLayers(JsonFields& fields, const SlidingWindowRule& rule, ModelConfig& config) {
  constexpr char kPattern[] = "attention.sliding_window_pattern";
  // Gemma 3's converter leaves the window out if no layer slides. Others that slide always state
  // it.
  const bool needs_window = rule.period > 0 && rule.period_key.empty();
  config.sliding_window = needs_window
                              ? fields.Integer("attention.sliding_window", {1, kContext.max})
                              : fields.Integer("attention.sliding_window", {0, kContext.max}, 0);
  fields.Expect(rule.period > 0 || !fields.Has(kPattern), kPattern, "none in this family");
  if (rule.period == 0 || config.sliding_window == 0) return;
  // Either a period, or for each layer whether it slides.
  std::vector<int64_t> pattern = fields.Integers(kPattern, {0, kCount.max});
  if (pattern.empty()) pattern = {rule.period};
  const bool is_period = pattern.size() == 1 && pattern[0] > 0;
  if (!is_period && std::ssize(pattern) != config.layers) {
    return fields.Expect(false, kPattern, "a period, or a value for each layer");
  }
  for (int layer = 0; layer < config.layers; ++layer) {
    if (is_period ? (layer + 1) % pattern[0] == 0 : pattern[layer] == 0)
      config.full_layers.push_back(layer);
  }
}

// A size that the file may give once, or for each layer. Returns that of the layers whose LayerKind
// has this `value` in `field`.
int ReadLayerSize(JsonFields& fields, const std::string& key, JsonFields::Range<int64_t> range,
                  const ModelConfig& config, bool LayerKind::* field, bool value) {
  const std::vector<int64_t> sizes = fields.Integers(key, range);
  if (std::ssize(sizes) != config.layers) return fields.Integer(key, range);
  std::set<int64_t> found;
  for (int layer = 0; layer < config.layers; ++layer) {
    if (config.KindOf(layer).*field == value) found.insert(sizes[layer]);
  }
  fields.Expect(found.size() <= 1, key, "one size for all layers of a kind");
  return found.empty() ? sizes[0] : *found.begin();
}

int ReadKvHeads(JsonFields& fields, const ModelConfig& config, bool slides) {
  constexpr char kKey[] = "attention.head_count_kv";
  if (!fields.Has(kKey)) return config.query_heads;
  const int heads = ReadLayerSize(fields, kKey, kCount, config, &LayerKind::slides, slides);
  fields.Expect(config.query_heads % heads == 0, kKey,
                Cat("a divisor of the ", config.query_heads, " attention heads"));
  return heads;
}

// The keys of sliding layers have the `ending` "_swa".
int ReadHeadSize(JsonFields& fields, const std::string& ending, int fallback) {
  const int size = fields.Integer("attention.key_length" + ending, kCount, fallback);
  fields.Expect(size > 0 && size % 2 == 0, "attention.key_length" + ending, "an even size");
  ExpectOnly(fields, "attention.value_length" + ending, size, "that is the size of a key");
  return size;
}

void ReadRotatedSize(JsonFields& fields, const FamilyFormat& family, ModelConfig& config) {
  const std::string key = "rope.dimension_count";
  if (family.is_hybrid) {
    config.rope.rotated_size = fields.Integer(key, {2, config.head_size});
    return fields.Expect(config.rope.rotated_size % 2 == 0, key, "an even size");
  }
  constexpr char kWhy[] = "this family rotates whole heads";
  ExpectOnly(fields, key, config.head_size, kWhy);
  if (config.sliding_heads) ExpectOnly(fields, key + "_swa", config.sliding_heads->head_size, kWhy);
}

// Returns how many of the file's layers only draft.
int ReadLayerCount(JsonFields& fields, const FamilyFormat& family, ModelConfig& config) {
  const int stored = fields.Integer("block_count", kCount);
  const int drafting =
      family.is_hybrid ? fields.Integer("nextn_predict_layers", {0, std::min(stored - 1, 16)}, 0)
                       : 0;
  config.layers = stored - drafting;
  return drafting;
}

void ReadShapes(JsonFields& fields, const FamilyFormat& family, ModelConfig& config) {
  const SlidingWindowRule& rule = family.sliding_window;
  config.hidden_size = fields.Integer("embedding_length", kWidth);
  config.query_heads = fields.Integer("attention.head_count", kCount);
  config.max_context = fields.Integer("context_length", kContext);
  config.norm_epsilon = fields.Number("attention.layer_norm_rms_epsilon", kEpsilon);
  ReadSlidingLayers(fields, rule, config);
  config.kv_heads = ReadKvHeads(fields, config, /*slides=*/false);
  config.head_size = ReadHeadSize(fields, "", config.hidden_size / config.query_heads);
  if (rule.kinds_differ) {
    config.sliding_heads = {
        ReadKvHeads(fields, config, /*slides=*/true),
        ReadHeadSize(fields, "_swa", config.head_size),
        {.theta = static_cast<float>(fields.Number("rope.freq_base_swa", kTheta, 1e4))}};
    config.kv_sharing.layers =
        fields.Integer("attention.shared_kv_layers", {0, config.layers - 1}, 0);
  }
  // Qwen3.5's files with experts may lack this key, because no layer has an MLP of that size.
  const bool has_shared_expert = family.experts && family.experts->has_shared_expert;
  if (has_shared_expert && !fields.Has("feed_forward_length")) {
    config.mlp_size = fields.Integer("expert_shared_feed_forward_length", kWidth);
    return;
  }
  const auto mlp_size = [&](bool shares_kv) {
    return ReadLayerSize(fields, "feed_forward_length", kWidth, config, &LayerKind::shares_kv,
                         shares_kv);
  };
  config.mlp_size = mlp_size(false);
  if (config.kv_sharing.layers > 0) config.kv_sharing.mlp_size = mlp_size(true);
}

void ReadExperts(JsonFields& fields, const FamilyFormat& family, ModelConfig& config) {
  if (!family.experts) return ExpectOnly(fields, "expert_count", 0, "this family has no experts");
  const bool may_be_dense = !family.experts->switch_key.empty();
  if (may_be_dense && fields.Integer("expert_count", {0, kCount.max}, 0) == 0) return;
  Experts& experts = config.experts;
  experts.count = fields.Integer("expert_count", kCount);
  experts.chosen = fields.Integer("expert_used_count", {1, experts.count});
  experts.mlp_size = fields.Integer("expert_feed_forward_length", kWidth, config.mlp_size);
  if (family.experts->has_shared_expert) {
    experts.shared_mlp_size = fields.Integer("expert_shared_feed_forward_length", kWidth);
  }
  experts.normalize = fields.Bool("expert_weights_norm", true);
  ExpectOnly(fields, "expert_gating_func", 1, "Reprise routes by a softmax");
  const double scale = fields.Number("expert_weights_scale", {0, kFactor.max}, 0);
  fields.Expect(scale == 0 || scale == 1, "expert_weights_scale", "none");
}

// llama.cpp's converter writes either of two settings of config.json as yarn_attn_factor:
// attention_factor, which replaces YaRN's usual factor, or attn_factor, which multiplies it. The
// value is taken as attn_factor in two cases:
//   - It is below 1. Models use attn_factor to weaken the usual factor, whereas an attention_factor
//     below 1 would flatten attention.
//   - yarn_ext_factor is present too. Like attn_factor, it comes from the YaRN authors' code.
// The guess is logged, unless the value is the usual factor or cancels it.
double ReadAttentionFactor(JsonFields& fields, double usual, std::vector<std::string>& warnings) {
  constexpr char kKey[] = "rope.scaling.yarn_attn_factor";
  constexpr double kRounding = 1e-3;  // Model cards give three digits.
  const double stated = fields.Number(kKey, kFactor, usual);
  if (std::abs(stated - usual) < kRounding) return stated;
  const bool multiplies = stated < 1 || fields.Has("rope.scaling.yarn_ext_factor");
  if (std::abs(stated * usual - 1) >= kRounding) {
    warnings.push_back(Cat(kKey, " may stand for either of two settings; Reprise takes ", stated,
                           " as config.json's ", multiplies ? "attn_factor" : "attention_factor",
                           ". If the model has the other, load its folder instead"));
  }
  return multiplies ? stated * usual : stated;
}

YarnRopeScaling ReadYarn(JsonFields& fields, int context, std::vector<std::string>& warnings) {
  YarnRopeScaling yarn;
  yarn.factor = fields.Number("rope.scaling.factor", {1, kFactor.max});
  yarn.original_context = fields.Integer("rope.scaling.original_context_length", kContext, context);
  yarn.beta_fast = fields.Number("rope.scaling.yarn_beta_fast", kFactor, yarn.beta_fast);
  yarn.beta_slow = fields.Number("rope.scaling.yarn_beta_slow", kFactor, yarn.beta_slow);
  fields.Expect(yarn.beta_fast >= yarn.beta_slow, "rope.scaling.yarn_beta_fast",
                "no less than yarn_beta_slow");
  yarn.truncate = fields.Bool("rope.scaling.yarn_truncate", yarn.truncate);
  yarn.attention_factor = ReadAttentionFactor(fields, YarnAttentionFactor(yarn.factor), warnings) *
                          fields.Number("rope.scaling.attn_factor", kFactor, 1);
  ExpectOnly(fields, "rope.scaling.yarn_ext_factor", 1, "Reprise has plain YaRN only");
  ExpectOnly(fields, "rope.scaling.yarn_log_multiplier", 0, "Reprise has plain YaRN only");
  return yarn;
}

void ReadRope(JsonFields& fields, double default_theta, ModelConfig& config,
              std::vector<std::string>& warnings) {
  config.rope.theta = fields.Number("rope.freq_base", kTheta, default_theta);
  // With no type, a factor means linear scaling. A factor of 0 is no scaling.
  const std::string type = fields.Choice("rope.scaling.type", {"linear", "yarn", "none"});
  if (type == "yarn") {
    fields.Expect(config.rope.theta > 1, "rope.freq_base", "more than 1");
    config.rope.yarn = ReadYarn(fields, config.max_context, warnings);
    config.max_context = config.rope.yarn->Extend(config.max_context);
    return;
  }
  const double factor = fields.Number("rope.scaling.factor", {0, kFactor.max},
                                      fields.Number("rope.scale_linear", {0, kFactor.max}, 0));
  if (type == "linear" && factor != 0) {
    fields.Expect(factor >= kFactor.min, "rope.scaling.factor", Cat("at least ", kFactor.min));
    config.rope.linear_factor = factor;
  }
  ExpectOnly(fields, "rope.scaling.attn_factor", 1, "the scaling is not YaRN");
}

template <typename T>
std::vector<T> ReadList(const Metadata& metadata, JsonFields& fields, const std::string& key,
                        std::optional<std::vector<T>> (Array::*get)() const,
                        std::string_view expected) {
  const auto found = metadata.find("tokenizer." + key);
  if (found == metadata.end()) return {};
  const auto* array = std::get_if<Array>(&found->second);
  std::optional<std::vector<T>> list = array != nullptr ? (array->*get)() : std::nullopt;
  fields.Expect(list.has_value(), key, Cat("an array of ", expected));
  return std::move(list).value_or(std::vector<T>());
}

std::optional<int64_t> ReadToken(JsonFields& fields, std::string_view role, int64_t tokens) {
  const std::string key = Cat("ggml.", role, "_token_id");
  if (!fields.Has(key)) return std::nullopt;
  // Some converters write "none" as -1, in a signed or an unsigned 32-bit integer.
  constexpr int64_t kNone = std::numeric_limits<uint32_t>::max();
  const int64_t token = fields.Integer(key, {-1, kNone});
  if (token == -1 || token == kNone) return std::nullopt;
  fields.Expect(token < tokens, key, Cat("one of the ", tokens, " tokens"));
  return token;
}

GgufVocabulary ReadVocabulary(const Metadata& metadata, JsonFields& fields) {
  GgufVocabulary v{.model = fields.String("ggml.model"),
                   .pre_tokenizer = fields.String("ggml.pre", "")};
  v.tokens = ReadList(metadata, fields, "ggml.tokens", &Array::Strings, "strings");
  const int64_t count = std::ssize(v.tokens);
  fields.Expect(count > 0 && count <= StepLimits::kSeenTokens, "ggml.tokens",
                Cat("1 to ", StepLimits::kSeenTokens, " tokens"));
  v.types = ReadList(metadata, fields, "ggml.token_type", &Array::Integers, "32-bit integers");
  v.scores = ReadList(metadata, fields, "ggml.scores", &Array::Floats, "32-bit floats");
  v.merges = ReadList(metadata, fields, "ggml.merges", &Array::Strings, "strings");
  v.bos = ReadToken(fields, "bos", count);
  v.eos = ReadToken(fields, "eos", count);
  v.unknown = ReadToken(fields, "unknown", count);
  v.padding = ReadToken(fields, "padding", count);
  const auto flag = [&](const std::string& key) {
    return fields.Has(key) ? std::optional(fields.Bool(key, false)) : std::nullopt;
  };
  // Gemma 4 needs its BOS token, although early files say otherwise.
  v.add_bos = v.model == "gemma4" ? true : flag("ggml.add_bos_token");
  v.add_eos = flag("ggml.add_eos_token");
  v.add_space_prefix = flag("ggml.add_space_prefix");
  v.remove_extra_whitespaces = flag("ggml.remove_extra_whitespaces");
  if (fields.Has("chat_template")) v.chat_template = fields.String("chat_template");
  if (fields.Has("chat_template.tool_use")) {
    v.tool_template = fields.String("chat_template.tool_use");
  }
  return v;
}

// The converter keeps only one of generation_config.json's EOS ids, so the other end-of-turn tokens
// are recognised by their text.
std::vector<int32_t> ReadEosTokens(JsonFields& fields, const GgufVocabulary& vocabulary) {
  constexpr int32_t kControlType = 3;
  // These are ordinary text in some models, and so count only as control tokens.
  constexpr std::array kControlNames = {"<|im_end|>", "<|endoftext|>",   "<|eot_id|>",
                                        "<|eom_id|>", "<|end_of_text|>", "</s>",
                                        "<eos>",      "<|return|>",      "<|call|>"};
  // Published files of Gemma give these various types.
  constexpr std::array kGemmaNames = {"<end_of_turn>", "<turn|>", "<|tool_response>"};
  std::set<int32_t> tokens;
  for (const char* role : {"eos", "eot", "eom"}) {
    if (const auto token = ReadToken(fields, role, std::ssize(vocabulary.tokens))) {
      tokens.insert(*token);
    }
  }
  for (size_t i = 0; i < std::min(vocabulary.tokens.size(), vocabulary.types.size()); ++i) {
    const auto is_in = [&](const auto& names) {
      return std::ranges::count(names, vocabulary.tokens[i]) > 0;
    };
    if (is_in(kGemmaNames) || (vocabulary.types[i] == kControlType && is_in(kControlNames)))
      tokens.insert(i);
  }
  return {tokens.begin(), tokens.end()};
}

}  // namespace

absl::StatusOr<Settings> ReadSettings(FamilyTable families, const Metadata& metadata) {
  Settings settings;
  ModelConfig& model = settings.model;
  RETURN_IF_ERROR(ReadKeys(metadata, "general.", [&](JsonFields& fields) {
    settings.family = ReadFamily(families, metadata, fields);
    settings.generation.sampling = ReadSampling(fields);
    const std::string warning = fields.IgnoredDefaultsWarning(kUnsupportedSamplingSettings);
    if (!warning.empty()) settings.warnings.push_back(warning);
  }));
  RETURN_IF_ERROR(ReadKeys(metadata, "prism.hadamard.", [](JsonFields& fields) {
    fields.Expect(!fields.Has("version"), "version",
                  "none, because Reprise has no rotated weights");
  }));
  model.architecture = settings.family.model_type;
  RETURN_IF_ERROR(
      ReadKeys(metadata, settings.family.gguf.architecture + ".", [&](JsonFields& fields) {
        RefuseOtherKindsOfModel(fields);
        settings.pooling = ReadPooling(fields);
        model.family_settings = ReadFamilySettings(
            fields, settings.family, &FamilySetting::gguf_key, kUnsupportedModelSettings);
        settings.drafting_layers = ReadLayerCount(fields, settings.family, model);
        ReadShapes(fields, settings.family, model);
        ReadRotatedSize(fields, settings.family, model);
        if (settings.family.is_hybrid) ReadHybridMetadata(fields, settings.family.gguf, model);
        ReadExperts(fields, settings.family, model);
        ReadRope(fields, settings.family.default_rope_theta, model, settings.warnings);
      }));
  RETURN_IF_ERROR(ReadKeys(metadata, "tokenizer.", [&](JsonFields& fields) {
    settings.vocabulary = ReadVocabulary(metadata, fields);
    settings.generation.eos_tokens = ReadEosTokens(fields, settings.vocabulary);
    settings.generation.suppressed_tokens = ReadSuppressedTokens(fields, "ggml.suppress_tokens");
  }));
  // The converter pads the list of tokens to the embedding's rows.
  model.embedding_rows = std::ssize(settings.vocabulary.tokens);
  return settings;
}

absl::StatusOr<Split> ReadSplit(const Metadata& metadata) {
  Split split;
  RETURN_IF_ERROR(ReadKeys(metadata, "split.", [&](JsonFields& fields) {
    // A file that was merged from parts keeps the keys, with a count of 0.
    const int count = fields.Integer("count", {0, std::numeric_limits<uint16_t>::max()}, 0);
    if (count < 2) return;
    split = {.index = static_cast<int>(fields.Integer("no", {0, count - 1})),
             .count = count,
             .tensors = fields.Integer("tensors.count", {0, std::numeric_limits<int32_t>::max()})};
  }));
  return split;
}

}  // namespace reprise::gguf
