#include "engine/checkpoint/adapter_config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/checkpoint/adapter.h"
#include "engine/checkpoint/folder_files.h"
#include "engine/checkpoint/json_fields.h"
#include "nlohmann/json.hpp"

namespace reprise {
namespace {

constexpr JsonFields::Range<int64_t> kRank = {1, kMaxAdapterRank};
constexpr JsonFields::Range<double> kAlpha = {-1e9, 1e9};

void RefuseVariants(JsonFields& fields) {
  fields.Choice("peft_type", {"LORA"});
  fields.Choice("bias", {"none"});
  for (const char* key : {"alora_invocation_tokens", "layer_replication", "lora_bias",
                          "modules_to_save", "target_parameters", "trainable_token_indices"}) {
    fields.Refuse({key});
  }
  // PEFT names each new variant in one of two ways. Of the exceptions, all but the first concern
  // only training.
  constexpr std::array kHarmless = {"use_rslora", "eva_config", "loftq_config", "megatron_config",
                                    "runtime_config"};
  for (const std::string& key : fields.Keys()) {
    if (std::ranges::count(kHarmless, key) == 0 &&
        (key.starts_with("use_") || key.ends_with("_config")))
      fields.Refuse({key.c_str()});
  }
  // The other ways, such as PiSSA's, also change the base model's weights.
  if (fields.IsString("init_lora_weights"))
    fields.Choice("init_lora_weights", {"gaussian", "eva", "orthogonal"});
}

absl::StatusOr<bool> MatchesEnd(const std::string& pattern, const std::string& module) {
  const auto units = [](const std::string& text) {
    return reinterpret_cast<PCRE2_SPTR>(text.c_str());
  };
  const std::string whole = Cat(R"((.*\.)?()", pattern, ")$");
  int error = 0;
  size_t offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(units(whole), whole.size(), PCRE2_ANCHORED, &error, &offset, nullptr),
      pcre2_code_free);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result =
      code ? pcre2_match(code.get(), units(module), module.size(), 0, 0, match.get(), nullptr)
           : PCRE2_ERROR_NULL;
  if (result >= PCRE2_ERROR_NOMATCH) return result != PCRE2_ERROR_NOMATCH;
  return InvalidArgument(
      kAdapterConfigFile,
      ": expected a simple regular expression in rank_pattern or alpha_pattern, found ",
      Quoted(pattern));
}

}  // namespace

absl::StatusOr<AdapterConfig> AdapterConfig::Read(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kAdapterConfigFile;
  ASSIGN_OR_RETURN(const nlohmann::json json, ReadJsonObject(path));
  absl::Status status;
  JsonFields fields(json, status);
  RefuseVariants(fields);
  AdapterConfig config;
  config.is_rank_stabilized_ = fields.Bool("use_rslora", false);
  config.ranks_.otherwise = fields.Integer("r", kRank, 8);
  config.alphas_.otherwise = fields.Number("lora_alpha", kAlpha, 8);
  // Keys come sorted, which is also how PEFT writes them.
  JsonFields ranks = fields.Object("rank_pattern"), alphas = fields.Object("alpha_pattern");
  for (const std::string& key : ranks.Keys())
    config.ranks_.patterns.emplace_back(key, ranks.Integer(key, kRank));
  for (const std::string& key : alphas.Keys())
    config.alphas_.patterns.emplace_back(key, alphas.Number(key, kAlpha));
  RETURN_IF_ERROR(WithContext(status, path.string()));
  return config;
}

absl::StatusOr<AdapterConfig::ModuleSettings> AdapterConfig::SettingsOf(
    const std::string& module) const {
  ASSIGN_OR_RETURN(const double rank, ranks_.For(module));
  ASSIGN_OR_RETURN(const double alpha, alphas_.For(module));
  return ModuleSettings{static_cast<int>(rank),
                        static_cast<float>(alpha / (is_rank_stabilized_ ? std::sqrt(rank) : rank))};
}

absl::StatusOr<double> AdapterConfig::ByPattern::For(const std::string& module) const {
  for (const auto& [pattern, value] : patterns) {
    ASSIGN_OR_RETURN(const bool matches, MatchesEnd(pattern, module));
    if (matches) return value;
  }
  return otherwise;
}

}  // namespace reprise
