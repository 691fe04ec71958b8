// make_expected.py builds the same models for transformers.
#include "tests/models/parity_cases.h"

#include <cmath>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <string>

#include "engine/base/status.h"
#include "engine/checkpoint/random.h"
#include "engine/models/families.h"
#include "tests/models/saved_files.h"
#include "tests/support/model_folder.h"
#include "tests/support/small_config.h"

namespace reprise {
namespace {

// The files in configs/ and expected/, by path. CMakeLists.txt compiles them in.
const std::map<std::string, std::string>& EmbeddedFiles() {
  static const std::map<std::string, std::string> files = {
#include "parity_files.inc"
  };
  return files;
}

const std::string& ConfigJson(std::string_view name) {
  return EmbeddedFiles().at(Cat("configs/", name, ".json"));
}

template <typename T>
std::vector<T> ReadRest(std::istream& words) {
  return {std::istream_iterator<T>(words), std::istream_iterator<T>()};
}

// make_expected.py describes the format.
absl::StatusOr<ExpectedLogits> ReadExpected(std::string_view name) {
  const std::string path = Cat("expected/", name, ".txt");
  if (!EmbeddedFiles().contains(path)) {
    return absl::NotFoundError(Cat(path, " is missing; run tests/models/make_expected.py ", name));
  }
  ExpectedLogits expected;
  std::istringstream lines(EmbeddedFiles().at(path));
  for (std::string line, kind; std::getline(lines, line);) {
    std::istringstream words(line);
    words >> kind;
    if (kind == "stride") {
      words >> expected.stride;
    } else if (kind == "adapter") {
      expected.sequences.back().adapter = std::ssize(expected.adapters);
      words >> expected.adapters.emplace_back();
    } else if (kind == "sequence") {
      expected.sequences.push_back({.tokens = ReadRest<int32_t>(words)});
    } else {
      int position = 0;
      double error = 0;
      words >> position >> error;
      expected.sequences.back().probes[position] = {ReadRest<double>(words), error};
    }
  }
  return expected;
}

// The distribution of a weight's random values. Large queries make attention peaked, so that a
// wrong key changes the logits. Embeddings about as large as all the layers' updates together keep
// rounding errors too small to hide a fault. Large router logits give little weight to the last
// expert that is chosen, which rounding may swap for the next.
ValueRange RangeOf(std::string_view name, Shape shape, const ModelConfig& config) {
  const std::string& family = config.architecture;
  const auto has = [&](const char* part) { return name.find(part) != name.npos; };
  if (config.delta_net) {
    // All norms but a DeltaNet's add 1. Some heads forget within a few rows, and others hardly.
    if (has("norm")) return {has("q_norm") || has("linear_attn") ? 1.5 : 0, 0.5};
    if (has("A_log")) return {-3, 3};
    if (has("dt_bias")) return {-1, 1};
  }
  // Gemma 4 does not divide scores by the head size's root, and both Gemmas scale their embeddings.
  if (has("q_norm")) return family == "gemma4_text" ? ValueRange{0.2, 0.1} : ValueRange{3, 1.5};
  if (has("norm") || has("scal")) return {1, 0.75};
  if (has(".bias")) return {0, 0.5};
  if (has("sinks")) return {6, 3};
  if (name == kEmbeddingTensor) {
    return {0, std::sqrt(config.layers * (family.starts_with("gemma") ? 16.0 / shape.width : 1))};
  }
  double gain = has("q_proj") || has("mlp.gate.") ? 3 : 1;
  // Gemma 4 divides its router's input by the root of its width.
  if (family == "gemma4_text" && has("mlp.gate.")) gain *= std::sqrt(shape.width);
  // Large enough for gpt-oss's gate to clamp them.
  if (family == "gpt_oss" && has(".experts.")) gain = has("down_proj") ? 0.125 : 4;
  return {0, gain * std::sqrt(3.0 / shape.width)};
}

// Where a checkpoint with a vision tower has its text model. Gemma 3 has a way of its own.
std::string_view TextPrefixOf(const std::string& config_json) {
  if (config_json.find(R"("gemma3")") != config_json.npos) return "language_model.model.";
  return config_json.find("text_config") != config_json.npos ? "model.language_model." : "";
}

constexpr int kVocabulary = 67;

absl::StatusOr<ParityCase> MakeCase(const Checkpoint& checkpoint, int vocabulary,
                                    std::string_view name, const RecordOptions& options = {}) {
  ASSIGN_OR_RETURN(RecordedModel model, RecordModel(checkpoint, vocabulary, options));
  ASSIGN_OR_RETURN(ExpectedLogits expected, ReadExpected(name));
  return ParityCase{std::move(model), vocabulary, std::move(expected)};
}

TensorFinder RandomTensors(const ModelConfig& config, Encoding encoding) {
  return [=](const std::string& tensor, Shape shape) {
    return RandomTensor(tensor, shape, encoding, RangeOf(tensor, shape, config));
  };
}

absl::StatusOr<ParityCase> RandomCase(const ModelConfig& config, Encoding encoding,
                                      std::string_view name) {
  return MakeCase({.config = config, .find_tensor = RandomTensors(config, encoding)}, kVocabulary,
                  name);
}

// The checkpoints hold their files open, so they outlive their folders.
absl::StatusOr<Checkpoint> ConfigCheckpoint(std::string_view name) {
  const ModelFolder folder(ConfigJson(name));
  ASSIGN_OR_RETURN(const std::string safetensors, SafetensorsOfConfigCase(name));
  folder.Save("model.safetensors", safetensors);
  return OpenCheckpoint(FamilyFormats(), folder.path().string());
}

absl::StatusOr<Checkpoint> QuantizedCheckpoint(std::string_view name) {
  const ModelFolder folder("");
  CopySavedFiles(Cat("quantized/", name), folder);
  const std::filesystem::path gguf = folder.path() / "model.gguf";
  return OpenCheckpoint(FamilyFormats(), (exists(gguf) ? gguf : folder.path()).string());
}

}  // namespace

absl::StatusOr<ParityCase> RandomQwen3Case() {
  const ModelConfig config = SmallConfig({.layers = 40,
                                          .mlp_size = 104,
                                          .query_heads = 10,
                                          .kv_heads = 2,
                                          .embedding_rows = 72,
                                          .rope_theta = 1e6F});
  return RandomCase(config, Encoding::kBf16, "random_qwen3");
}

absl::StatusOr<ParityCase> RandomLlamaCase() {
  ModelConfig config = SmallConfig({.architecture = "llama",
                                    .layers = 3,
                                    .hidden_size = 72,
                                    .mlp_size = 88,
                                    .kv_heads = 2,
                                    .head_size = 128,
                                    .embedding_rows = 72,
                                    .norm_epsilon = 1e-5F,
                                    .rope_theta = 500,
                                    .tied_embeddings = true});
  config.rope.llama3 = Llama3RopeScaling{8, 1, 4, 64};
  config.family_settings = {{"attention_bias", 1}, {"mlp_bias", 1}};
  return RandomCase(config, Encoding::kF16, "random_llama");
}

std::vector<std::string> ConfigCaseNames() {
  std::vector<std::string> names;
  for (const auto& [path, text] : EmbeddedFiles()) {
    if (path.starts_with("configs/")) names.push_back(std::filesystem::path(path).stem());
  }
  return names;
}

absl::StatusOr<std::string> SafetensorsOfConfigCase(std::string_view name) {
  const std::string& config_json = ConfigJson(name);
  ASSIGN_OR_RETURN(const Configs configs,
                   ReadConfigs(FamilyFormats(), ModelFolder(config_json).path()));
  ASSIGN_OR_RETURN(const ParityCase in_memory, RandomCase(configs.model, Encoding::kBf16, name));
  return SafetensorsOf(in_memory.model, TextPrefixOf(config_json),
                       RandomTensors(configs.model, Encoding::kBf16));
}

absl::StatusOr<ParityCase> ConfigCase(std::string_view name, const ConfigEdit& edit) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, ConfigCheckpoint(name));
  if (edit) {
    edit(checkpoint.config);
    checkpoint.check_all_used = nullptr;  // A planted fault may leave tensors out.
  }
  return MakeCase(checkpoint, kVocabulary, name);
}

absl::StatusOr<ParityCase> LongConfigCase(std::string_view name) {
  ASSIGN_OR_RETURN(ParityCase parity_case, ConfigCase(name));
  ASSIGN_OR_RETURN(parity_case.expected, ReadExpected(Cat(name, "_long")));
  return parity_case;
}

std::vector<std::string> QuantizedCaseNames() {
  std::vector<std::string> names;
  for (const auto& [path, bytes] : SavedFiles()) {
    if (path.filename() == "decoded.json") names.push_back(path.parent_path().filename());
  }
  return names;
}

absl::StatusOr<ParityCase> QuantizedCase(std::string_view name) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, QuantizedCheckpoint(name));
  ASSIGN_OR_RETURN(ParityCase parity_case, MakeCase(checkpoint, kVocabulary, name));
  parity_case.allows_for_integers = true;
  return parity_case;
}

std::vector<std::string> AdapterCaseNames() {
  return {"qwen2", "qwen3_5", "qwen3_next", "gemma4_e", "gptq_ordered"};
}

absl::StatusOr<ParityCase> AdapterCase(std::string_view name, const AdaptersEdit& edit) {
  const bool is_quantized = !EmbeddedFiles().contains(Cat("configs/", name, ".json"));
  ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                   is_quantized ? QuantizedCheckpoint(name) : ConfigCheckpoint(name));
  ASSIGN_OR_RETURN(ExpectedLogits expected, ReadExpected(Cat(name, "_adapters")));
  std::vector<Adapter> adapters;
  for (const std::string& adapter : expected.adapters) {
    const ModelFolder folder("");
    CopySavedFiles("adapters/" + adapter, folder);
    ASSIGN_OR_RETURN(adapters.emplace_back(), OpenAdapter(adapter, folder.path()));
  }
  if (edit) edit(adapters);
  ASSIGN_OR_RETURN(RecordedModel model,
                   RecordModel(checkpoint, kVocabulary, {.adapters = adapters}));
  return ParityCase{std::move(model), kVocabulary, std::move(expected), is_quantized};
}

absl::StatusOr<ParityCase> DraftingLayerCase(std::string_view name) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, ConfigCheckpoint(name));
  return MakeCase(checkpoint, kVocabulary, Cat(name, "_mtp"), {.with_drafting_layer = true});
}

absl::StatusOr<ParityCase> SmolLm2Case(std::string_view folder) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(FamilyFormats(), folder));
  return MakeCase(checkpoint, checkpoint.config.embedding_rows, "smollm2");
}

}  // namespace reprise
