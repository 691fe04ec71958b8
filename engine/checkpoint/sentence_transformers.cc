#include "engine/checkpoint/sentence_transformers.h"

#include <algorithm>
#include <array>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_replace.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/checkpoint/folder_files.h"
#include "engine/checkpoint/json_fields.h"
#include "engine/checkpoint/setting_ranges.h"
#include "engine/tokenizer/tokenizer_file_names.h"
#include "nlohmann/json.hpp"

namespace reprise {
namespace {

struct PoolingName {
  Pooling pooling;
  const char* name;
  const char* flag;  // Older files have a flag for each, and join their results in this order.
};

constexpr std::array<PoolingName, 6> kPoolingNames = {{
    {Pooling::kFirst, "cls", "pooling_mode_cls_token"},
    {Pooling::kMax, "max", "pooling_mode_max_tokens"},
    {Pooling::kMean, "mean", "pooling_mode_mean_tokens"},
    {Pooling::kSumOverRoot, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {Pooling::kWeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"},
    {Pooling::kLast, "lasttoken", "pooling_mode_lasttoken"},
}};

absl::Status ReadFields(const std::filesystem::path& path,
                        absl::FunctionRef<void(JsonFields&)> read) {
  ASSIGN_OR_RETURN(const nlohmann::json json, ReadJsonObject(path));
  absl::Status status;
  JsonFields fields(json, status);
  read(fields);
  return WithContext(status, path.string());
}

absl::Status ReadIfPresent(const std::filesystem::path& path,
                           absl::FunctionRef<void(JsonFields&)> read) {
  return NothingExistsAt(path) ? absl::OkStatus() : ReadFields(path, read);
}

absl::Status ReadModules(const std::filesystem::path& path, EmbeddingConfig& config) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  const auto modules = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!modules.is_array() || modules.size() < 2) {
    return InvalidArgument(path.string(),
                           ": expected a JSON list that starts with a Transformer and a Pooling");
  }
  constexpr std::array kClasses = {".Transformer", ".Pooling", ".Normalize"};
  constexpr std::array kFolders = {"", "1_Pooling"};
  absl::Status status;
  for (size_t i = 0; i < modules.size() && status.ok(); ++i) {
    JsonFields fields(modules[i], status, Cat("module ", i, ": "));
    const std::string type = fields.String("type");
    fields.Expect(i < kClasses.size() && type.starts_with("sentence_transformers.") &&
                      type.ends_with(kClasses[i]),
                  "type", "only a Transformer, a Pooling and a Normalize, in this order");
    if (i < kFolders.size()) fields.Choice("path", {kFolders[i]});
  }
  config.normalizes = modules.size() == kClasses.size();
  return WithContext(status, path.string());
}

void ReadPooling(JsonFields& fields, EmbeddingConfig& config) {
  for (const std::string& name : fields.Strings("pooling_mode")) {
    const auto* found = std::ranges::find(kPoolingNames, name, &PoolingName::name);
    const bool is_new =
        found != kPoolingNames.end() && std::ranges::count(config.poolings, found->pooling) == 0;
    fields.Expect(is_new, "pooling_mode", "sentence-transformers' names, each once");
    if (is_new) config.poolings.push_back(found->pooling);
  }
  for (const PoolingName& known : kPoolingNames) {
    if (!fields.Has("pooling_mode") && fields.Bool(known.flag, false))
      config.poolings.push_back(known.pooling);
  }
  if (config.poolings.empty()) config.poolings = {Pooling::kMean};
  config.pools_prompt = fields.Bool("include_prompt", true);
}

void ReadEncoder(JsonFields& fields, EmbeddingConfig& config) {
  fields.Choice("transformer_task", {"feature-extraction"});
  fields.Choice("module_output_name", {"token_embeddings"});
  for (const char* key :
       {"do_lower_case", "processing_kwargs", "processor_kwargs", "tokenizer_args", "config_kwargs",
        "config_args", "query_length", "document_length", "query_expansion"}) {
    fields.Refuse({key});
  }
  JsonFields modalities = fields.Object("modality_config");
  config.uses_chat_template = modalities.Has("message");
  JsonFields modality = modalities.Object(config.uses_chat_template ? "message" : "text");
  modality.Choice("method", {"forward"});
  modality.Choice("method_output_name", {"last_hidden_state"});
  config.max_tokens =
      fields.Integer("max_seq_length", {1, std::numeric_limits<int>::max()}, config.max_tokens);
}

void ReadPrompts(JsonFields& fields, EmbeddingConfig& config) {
  fields.Choice("model_type", {"SentenceTransformer"});
  JsonFields prompts = fields.Object("prompts");
  for (const std::string& name : prompts.Keys()) config.prompts[name] = prompts.String(name, "");
  if (fields.Has("default_prompt_name")) {
    const auto found = config.prompts.find(fields.String("default_prompt_name"));
    fields.Expect(found != config.prompts.end(), "default_prompt_name", "one of the prompts");
    if (found != config.prompts.end()) config.default_prompt = found->second;
  }
  if (fields.Has("truncate_dim")) config.dimensions = fields.Integer("truncate_dim", kWidth);
}

absl::Status ReadFiles(const std::filesystem::path& folder, EmbeddingConfig& config) {
  RETURN_IF_ERROR(ReadModules(folder / kModulesFile, config));
  RETURN_IF_ERROR(
      ReadFields(folder / kPoolingFile, [&](JsonFields& fields) { ReadPooling(fields, config); }));
  RETURN_IF_ERROR(ReadIfPresent(folder / kTokenizerConfigFile, [&](JsonFields& fields) {
    const double most = config.max_tokens;  // transformers writes 1e30 for no limit.
    config.max_tokens = std::min(fields.Number("model_max_length", {1, 1e300}, most), most);
  }));
  RETURN_IF_ERROR(ReadIfPresent(folder / kEncoderFile,
                                [&](JsonFields& fields) { ReadEncoder(fields, config); }));
  return ReadIfPresent(folder / kPromptsFile,
                       [&](JsonFields& fields) { ReadPrompts(fields, config); });
}

}  // namespace

absl::StatusOr<EmbeddingConfig> ReadEmbeddingConfig(const std::filesystem::path& folder) {
  EmbeddingConfig config;
  const absl::Status status = ReadFiles(folder, config);
  if (status.ok()) return config;
  return InvalidArgument(absl::StrReplaceAll(status.message(), {{(folder / "").string(), ""}}));
}

}  // namespace reprise
