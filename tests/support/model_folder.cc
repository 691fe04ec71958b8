#include "tests/support/model_folder.h"

#include <cstdlib>
#include <fstream>

#include "absl/strings/str_format.h"
#include "engine/base/check.h"
#include "engine/base/status.h"
#include "engine/models/families.h"
#include "engine/models/rope.h"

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
  if (const auto& llama3 = config.rope_scaling) {
    return Cat(R"({"rope_type": "llama3")", Member("factor", llama3->factor),
               Member("low_freq_factor", llama3->low_frequency_factor),
               Member("high_freq_factor", llama3->high_frequency_factor),
               Member(kOriginalContext, llama3->original_context), "}");
  }
  if (const auto& yarn = config.yarn) {
    return Cat(R"({"rope_type": "yarn")", Member("factor", yarn->factor),
               Member(kOriginalContext, yarn->original_context), "}");
  }
  if (config.linear_rope_factor == 1) return "null";
  return Cat(R"({"rope_type": "linear")", Member("factor", config.linear_rope_factor), "}");
}

}  // namespace

std::string ConfigJsonOf(const ModelConfig& config) {
  std::string json = Cat(R"({"model_type": ")", config.architecture, R"(", "rope_scaling": )",
                         RopeScalingJson(config));
  json += Member("num_hidden_layers", config.layers);
  json += Member("hidden_size", config.hidden_size);
  json += Member("intermediate_size", config.mlp_size);
  json += Member("num_attention_heads", config.query_heads);
  json += Member("num_key_value_heads", config.kv_heads);
  json += Member("head_dim", config.head_size);
  json += Member("vocab_size", config.embedding_rows);
  json += Member("max_position_embeddings", config.max_context);
  json += Member("rms_norm_eps", config.norm_epsilon);
  json += Member("rope_theta", config.rope_theta);
  json += FlagMember("tie_word_embeddings", config.tied_embeddings);
  if (config.sliding_window == 0) {
    json += R"(, "sliding_window": null)";
  } else {
    json += Member("sliding_window", config.sliding_window) +
            FlagMember("use_sliding_window", true) + Member("max_window_layers", 0);
  }
  const int family = FindFamily(FamilyFormats(), config.architecture).value();
  for (const FamilySetting& setting : FamilyFormats()[family].settings) {
    if (!config.family_settings.contains(setting.key)) continue;
    const double value = config.family_settings.at(setting.key);
    json += setting.type == FamilySetting::kFlag ? FlagMember(setting.key, value != 0)
                                                 : Member(setting.key, value);
  }
  return json + "}";
}

std::string SafetensorsOf(const RecordedModel& model) {
  std::string header;
  std::string data;
  for (const auto& [name, weight] : model.weights) {
    const WeightSource& source = weight.source;
    if (name == kRopeFrequencies) continue;
    const size_t start = data.size();
    data.resize(start + source.bytes());
    REPRISE_CHECK(
        source.read(0, source.shape.rows, reinterpret_cast<std::byte*>(&data[start])).ok());
    header += Cat(header.empty() ? "{\"" : ", \"", name, R"(": {"dtype": "BF16", "shape": [)",
                  source.shape.rows > 1 ? Cat(source.shape.rows, ", ") : "", source.shape.width,
                  R"(], "data_offsets": [)", start, ", ", data.size(), "]}");
  }
  header += "}";
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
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
  std::ofstream(path_ / file, std::ios::binary) << contents;
}

}  // namespace reprise
