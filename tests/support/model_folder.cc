#include "tests/support/model_folder.h"

#include <cstdlib>
#include <fstream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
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

std::string ExpertsJson(const ModelConfig& config) {
  const Experts& experts = config.experts;
  if (experts.count == 0) return "";
  return Cat(Member("num_local_experts", experts.count),
             Member("num_experts_per_tok", experts.chosen),
             Member("moe_intermediate_size", experts.mlp_size),
             FlagMember("norm_topk_prob", experts.normalize), R"(, "mlp_only_layers": [)",
             absl::StrJoin(experts.dense_layers, ", "), "]");
}

struct Tensor {
  std::vector<int64_t> dimensions;
  std::string bytes;
};

std::string RowsOf(const WeightSource& source, int64_t first, int64_t rows) {
  std::string bytes(rows * source.row_bytes(), '\0');
  REPRISE_CHECK(source.read(first, rows, reinterpret_cast<std::byte*>(bytes.data())).ok());
  return bytes;
}

// The model's tensors, with the experts as each family publishes them.
std::map<std::string, Tensor> PublishedTensorsOf(const RecordedModel& model) {
  const bool is_granite = model.config.architecture == "granitemoe";
  const int experts = model.config.experts.count;
  const auto published_name = [&](const std::string& name) {
    if (is_granite) {
      return absl::StrReplaceAll(name,
                                 {{"mlp.gate.", "block_sparse_moe.router.layer."},
                                  {"mlp.experts.gate_proj", "block_sparse_moe.input_linear"},
                                  {"mlp.experts.up_proj", "block_sparse_moe.input_linear"},
                                  {"mlp.experts.down_proj", "block_sparse_moe.output_linear"}});
    }
    if (model.config.architecture != "mixtral") return name;
    return absl::StrReplaceAll(
        name,
        {{"mlp", "block_sparse_moe"}, {"gate_proj", "w1"}, {"down_proj", "w2"}, {"up_proj", "w3"}});
  };
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, weight] : model.weights) {
    const auto [rows, width] = weight.source.shape;
    if (name == kRopeFrequencies || name.find(".experts.") != name.npos) continue;
    tensors[published_name(name)] = {rows > 1 ? std::vector{rows, width} : std::vector{width},
                                     RowsOf(weight.source, 0, rows)};
  }
  // Names are sorted, so in Granite's joint tensor an expert's gate comes before its up.
  for (int expert = 0; expert < experts; ++expert) {
    for (const auto& [name, weight] : model.weights) {
      if (name.find(".experts.") == name.npos) continue;
      const auto [all_rows, width] = weight.source.shape;
      const int64_t rows = all_rows / experts;
      Tensor& tensor = tensors[absl::StrReplaceAll(published_name(name),
                                                   {{".experts.", Cat(".experts.", expert, ".")}})];
      tensor.bytes += RowsOf(weight.source, expert * rows, rows);
      tensor.dimensions = {rows, width};
      if (is_granite)
        tensor.dimensions = {experts, name.ends_with("down_proj.weight") ? rows : 2 * rows, width};
    }
  }
  return tensors;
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
  return json + ExpertsJson(config) + "}";
}

std::string SafetensorsOf(const RecordedModel& model) {
  std::string header;
  std::string data;
  for (const auto& [name, tensor] : PublishedTensorsOf(model)) {
    header += Cat(header.empty() ? "{\"" : ", \"", name, R"(": {"dtype": "BF16", "shape": [)",
                  absl::StrJoin(tensor.dimensions, ", "), R"(], "data_offsets": [)", data.size(),
                  ", ", data.size() + tensor.bytes.size(), "]}");
    data += tensor.bytes;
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
