#include "engine/checkpoint/checkpoint.h"

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/checkpoint/drafting_tensors.h"
#include "engine/checkpoint/expert_tensors.h"
#include "engine/checkpoint/folder_files.h"
#include "engine/checkpoint/gguf/gguf.h"
#include "engine/checkpoint/gpt_oss_tensors.h"
#include "engine/checkpoint/identity.h"
#include "engine/checkpoint/json_fields.h"
#include "engine/checkpoint/published_tensors.h"
#include "engine/checkpoint/random.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/sentence_transformers.h"
#include "engine/checkpoint/text_model.h"

namespace reprise {
namespace {

constexpr std::string_view kRandomPrefix = "random:";

bool HasBothEnds(const PackedTensors& tensors) {
  return tensors.Has(kEmbeddingTensor) && tensors.Has(kOutputTensor);
}

// Quantising only the output matrix, or both, unties the two.
bool IsUntiedByPacking(const PackedTensors& tensors) {
  return HasBothEnds(tensors) &&
         (tensors.IsPacked(kEmbeddingTensor) || tensors.IsPacked(kOutputTensor));
}

// A fine-tune may train the output matrix separately and leave tie_word_embeddings on. If the two
// stored matrices differ, transformers uses both, and so does Reprise.
absl::StatusOr<bool> HasOwnOutputMatrix(const PackedTensors& tensors, const ModelConfig& config) {
  constexpr int64_t kRowsAtOnce = 32;
  if (!HasBothEnds(tensors)) return false;
  if (IsUntiedByPacking(tensors)) return true;
  const Shape shape{config.embedding_rows, config.hidden_size};
  ASSIGN_OR_RETURN(const WeightSource embedding, tensors.Find(kEmbeddingTensor, shape));
  ASSIGN_OR_RETURN(const WeightSource output, tensors.Find(kOutputTensor, shape));
  std::string a;
  std::string b;
  for (int64_t row = 0; row < shape.rows; row += kRowsAtOnce) {
    const int64_t rows = std::min(kRowsAtOnce, shape.rows - row);
    a.resize(rows * embedding.row_bytes());
    b.resize(rows * output.row_bytes());
    RETURN_IF_ERROR(embedding.read(row, rows, reinterpret_cast<std::byte*>(a.data())));
    RETURN_IF_ERROR(output.read(row, rows, reinterpret_cast<std::byte*>(b.data())));
    if (a != b) return true;
  }
  return false;
}

// A folder of GGUF files may hold several models, so the user is told to name one.
absl::Status RefuseGgufFolder(const std::filesystem::path& folder) {
  if (!NothingExistsAt(folder / kConfigFile)) return absl::OkStatus();
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    if (entry->path().extension() != ".gguf") continue;
    return absl::NotFoundError(Cat(folder.string(), ": there is no config.json; for a GGUF model, ",
                                   "name its file, such as ", entry->path().string()));
  }
  return absl::OkStatus();
}

// transformers applies a PEFT adapter that it finds in a model's folder, so it is not ignored. An
// adapter's configuration without its weights, which a merge may leave behind, is harmless.
absl::Status RefuseAdapter(const std::filesystem::path& folder) {
  const auto has = [&](const char* file) { return !NothingExistsAt(folder / file); };
  if (!has(kAdapterConfigFile) || std::ranges::none_of(kAdapterWeightsFiles, has)) {
    return absl::OkStatus();
  }
  return InvalidArgument((folder / kAdapterRefusal).string());
}

// An unused tensor of the decoder, such as a bias or an adapter's matrix, means that part of the
// model's computation would be skipped. Tensors outside the decoder, such as a value head's, change
// no logit.
absl::Status CheckAllUsed(const PublishedTensors& tensors, const std::vector<std::string>& used) {
  std::set<std::string> harmless = tensors.SourcesOf(used);
  harmless.insert(kOutputTensor);  // If unused, a copy of the tied embeddings.
  const std::string drafting = DraftingLayerPrefix(tensors.config());
  for (const auto& [name, tensor] : tensors.stored().table()) {
    const bool is_in_decoder = name.starts_with("model.layers.") || name.starts_with("lm_head.") ||
                               name.starts_with("model.embed_") ||
                               name.starts_with("model.norm.") || name.find("lora_") != name.npos;
    // Old checkpoints store RoPE's frequencies, which follow from config.json.
    const bool is_computed = name.find(".rotary_emb.") != name.npos;
    if (!is_in_decoder || is_computed || harmless.contains(name)) continue;
    if (tensors.packed().IsBiasOfZeros(name) || name.starts_with(drafting)) continue;
    return InvalidArgument(tensor.file->path(), ": tensor ", Quoted(name), " has no place in the ",
                           tensors.config().architecture,
                           " model that config.json describes; are the two of one model?");
  }
  return absl::OkStatus();
}

// The family's own names for experts, and then the two usual ones: as most models are published,
// and as transformers holds them.
std::vector<ExpertNames> ExpertSpellingsOf(const FamilyFormat& family) {
  std::vector<ExpertNames> spellings = family.experts.value_or(ExpertFormat()).names;
  spellings.push_back({kRouterTensor, "mlp.experts.#.gate_proj.weight",
                       "mlp.experts.#.up_proj.weight", "mlp.experts.#.down_proj.weight"});
  spellings.push_back({kRouterTensor, "mlp.experts.gate_up_proj", "mlp.experts.gate_up_proj",
                       "mlp.experts.down_proj"});
  return spellings;
}

absl::StatusOr<PackedTensors> TextModelOf(StoredTensors tensors, const Configs& configs) {
  tensors.Rename(TextModelNames(tensors.table()));
  RETURN_IF_ERROR(tensors.CheckLayers("model.layers.", configs.model.layers));
  if (configs.model.delta_net) RenameDraftingTensors(configs.model, tensors);
  return PackedTensors(std::move(tensors), configs.packing);
}

// A model that generates loads even if its embeddings cannot be made.
absl::Status AddEmbeddingConfig(const std::filesystem::path& folder, const Configs& configs,
                                const PackedTensors& tensors, Checkpoint& checkpoint) {
  if (!NothingExistsAt(folder / kModulesFile)) {
    checkpoint.generates = checkpoint.config.tied_embeddings || tensors.Has(kOutputTensor);
    checkpoint.embedding =
        configs.has_own_decoder_code
            ? InvalidArgument(
                  "config.json: auto_map: the model's own code may compute them in another way")
            : ReadEmbeddingConfig(folder);
  }
  if (checkpoint.embedding.ok() || (checkpoint.generates && !configs.is_bare_decoder))
    return absl::OkStatus();
  return InvalidArgument(folder.string(),
                         ": expected a model that generates text (config.json's architectures ",
                         "end in ForCausalLM) or embeddings, and it gives none: ",
                         checkpoint.embedding.status().message());
}

absl::StatusOr<Checkpoint> FolderCheckpoint(FamilyTable families,
                                            const std::filesystem::path& folder,
                                            const Configs& configs, PackedTensors tensors) {
  Checkpoint checkpoint{
      .config = configs.model,
      .generation = configs.generation,
      .folder = folder,
      .warnings = configs.warnings,
      .has_drafting_layer = tensors.Has(DraftingLayerPrefix(configs.model) + kDraftingInputTensor)};
  RETURN_IF_ERROR(AddEmbeddingConfig(folder, configs, tensors, checkpoint));
  checkpoint.identity = IdentityOf(checkpoint);
  checkpoint.is_quantized = tensors.HasPackedModules(DraftingLayerPrefix(configs.model)) ||
                            std::ranges::any_of(tensors.stored().table(), [](const auto& entry) {
                              return entry.first.ends_with(kMxfp4Codes);
                            });

  // Tied embeddings that are stored once may be under either name.
  const bool is_renamed = checkpoint.config.tied_embeddings && !tensors.Has(kEmbeddingTensor) &&
                          tensors.Has(kOutputTensor);
  ASSIGN_OR_RETURN(const int family, FindFamily(families, checkpoint.config.architecture));
  const PublishedTensors all(
      {std::move(tensors), ExpertSpellingsOf(families[family]), checkpoint.config.experts.count},
      checkpoint.config, {.norms_add_one = families[family].norms_add_one});
  checkpoint.check_all_used = std::bind_front(CheckAllUsed, all);
  checkpoint.find_tensor = [all, is_renamed](const std::string& name, Shape shape) {
    return all.FindWeight(is_renamed && name == kEmbeddingTensor ? kOutputTensor : name, shape);
  };
  return checkpoint;
}

absl::StatusOr<Checkpoint> OpenFolder(FamilyTable families, const std::filesystem::path& folder) {
  RETURN_IF_ERROR(RefuseAdapter(folder));
  RETURN_IF_ERROR(RefuseGgufFolder(folder));
  ASSIGN_OR_RETURN(Configs configs, ReadConfigs(families, folder));
  ASSIGN_OR_RETURN(StoredTensors stored, OpenSafetensors(folder));
  ASSIGN_OR_RETURN(PackedTensors tensors, TextModelOf(std::move(stored), configs));
  if (configs.model.tied_embeddings) {
    ASSIGN_OR_RETURN(const bool is_untied, HasOwnOutputMatrix(tensors, configs.model));
    configs.model.tied_embeddings = !is_untied;
  }
  return FolderCheckpoint(families, folder, configs, std::move(tensors));
}

}  // namespace

absl::StatusOr<Checkpoint> OpenFolderFromHeaders(FamilyTable families,
                                                 const std::filesystem::path& folder,
                                                 const std::vector<FileStart>& files) {
  ASSIGN_OR_RETURN(Configs configs, ReadModelConfig(families, folder));
  ASSIGN_OR_RETURN(StoredTensors stored, OpenSafetensorsHeaders(files));
  ASSIGN_OR_RETURN(PackedTensors tensors, TextModelOf(std::move(stored), configs));
  if (IsUntiedByPacking(tensors)) configs.model.tied_embeddings = false;
  return FolderCheckpoint(families, folder, configs, std::move(tensors));
}

bool IsRandomModel(std::string_view model) { return model.starts_with(kRandomPrefix); }

absl::StatusOr<Checkpoint> OpenCheckpoint(FamilyTable families, std::string_view model) {
  if (IsRandomModel(model)) return NamedRandomCheckpoint(model.substr(kRandomPrefix.size()));
  const std::filesystem::path path = model;
  std::error_code error;
  const bool is_folder = std::filesystem::is_directory(path, error);
  if (is_folder) return OpenFolder(families, path);
  if (!error && !std::filesystem::is_regular_file(path, error)) {
    return InvalidArgument(model, ": expected a folder or a GGUF file, found a pipe or a device; ",
                           "weights are read out of order, so save them to a file");
  }
  if (!error && path.extension() != ".safetensors" && path.extension() != ".json") {
    return gguf::Open(families, path);
  }
  return absl::NotFoundError(Cat(model,
                                 ": expected a folder that holds config.json or a GGUF file, ",
                                 error ? error.message() : "found a file of such a folder"));
}

}  // namespace reprise
