#include "engine/checkpoint/gguf/gguf.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <set>
#include <type_traits>
#include <utility>

#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/checkpoint/drafting_tensors.h"
#include "engine/checkpoint/gguf/parser.h"
#include "engine/checkpoint/gguf/part_name.h"
#include "engine/checkpoint/gguf/settings.h"
#include "engine/checkpoint/gguf/weights.h"
#include "engine/checkpoint/identity.h"
#include "engine/checkpoint/json_fields.h"
#include "engine/checkpoint/weight_views.h"

namespace reprise::gguf {
namespace {

constexpr char kRopeDivisors[] = "rope_freqs.weight";

// One file of a model. A model that is not split has a single part.
struct Part {
  std::shared_ptr<const StoredFile> file;
  std::shared_ptr<const char> mapping;  // The metadata points into it.
  Contents contents;
  Split split;
};

absl::StatusOr<Part> ParsePart(const std::shared_ptr<const StoredFile>& file) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const char> mapping, file->Map());
  const std::string_view bytes(mapping.get(), file->readable_bytes());
  RETURN_IF_ERROR(RefuseLfsPointer(file->path(), bytes));
  absl::StatusOr<Contents> contents = Parse(bytes, file->size());
  RETURN_IF_ERROR(WithContext(contents.status(), file->path()));
  const absl::StatusOr<Split> split = ReadSplit(contents->metadata);
  RETURN_IF_ERROR(WithContext(split.status(), file->path()));
  return Part{file, mapping, *std::move(contents), *split};
}

absl::StatusOr<Part> OpenPart(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const StoredFile> file, StoredFile::Open(path));
  return ParsePart(file);
}

std::string SplitText(const Split& split) {
  return Cat("part ", split.index + 1, " of ", split.count, " of a model with ", split.tensors,
             " tensors");
}

// Returns every part, in order. If `named` is a symbolic link, the other parts are looked for
// beside the link, not beside its target.
absl::StatusOr<std::vector<Part>> AllParts(const Part& named) {
  if (named.split.count == 1) return std::vector{named};
  const std::optional<PartName> name = PartName::Of(named.file->path());
  if (!name || name->count != named.split.count) {
    const PartName usual{.stem = "NAME", .count = named.split.count};
    return InvalidArgument(named.file->path(), ": this is ", SplitText(named.split),
                           "; to find the others, it must be named ",
                           usual.PathOf(named.split.index + 1));
  }
  std::vector<Part> parts;
  int64_t tensors = 0;
  for (Split expected = {0, name->count, named.split.tensors}; expected.index < expected.count;
       ++expected.index) {
    const std::string path = name->PathOf(expected.index + 1);
    if (NothingExistsAt(path))
      return absl::NotFoundError(Cat(path, ": this part is missing; download it"));
    ASSIGN_OR_RETURN(Part part, OpenPart(path));
    if (part.split != expected) {
      return InvalidArgument(path, ": expected ", SplitText(expected), ", found ",
                             part.split.count > 1 ? SplitText(part.split) : "a whole model");
    }
    tensors += std::ssize(part.contents.tensors);
    parts.push_back(std::move(part));
  }
  if (tensors == named.split.tensors) return parts;
  return InvalidArgument(named.file->path(), ": expected ", named.split.tensors,
                         " tensors in all parts, found ", tensors, "; are they of one model?");
}

absl::StatusOr<StoredTensors> CollectTensors(const std::vector<Part>& parts,
                                             const Settings& settings) {
  const int layers = settings.model.layers;
  StoredTensors tensors({.origin = parts.front().file->path(),
                         .settings = "the metadata",
                         .types = SupportedTypes()});
  for (const Part& part : parts) RETURN_IF_ERROR(tensors.Add(part.file, part.contents.tensors));
  // A model loads without its drafting layers, so their types are no reason to refuse it.
  const TensorTable all = tensors.table();
  tensors.Rename([&](const std::string& name) -> std::optional<std::string> {
    for (int i = all.at(name).encoding ? 1 : 0; i < settings.drafting_layers; ++i) {
      if (name.starts_with(Cat(kLayerPrefix, layers + i, "."))) return std::nullopt;
    }
    return name;
  });
  for (const auto& [name, tensor] : tensors.table()) {
    if (tensor.encoding) continue;
    return InvalidArgument(tensor.file->path(), ": tensor ", Quoted(name), ": expected one of ",
                           SupportedTypes(), ", found ", tensor.type,
                           "; take another file of the model, such as its Q4_K_M");
  }
  RETURN_IF_ERROR(
      tensors.CheckLayers(kLayerPrefix, layers + std::min(settings.drafting_layers, 1)));
  return tensors;
}

// Fills in the settings for which GGUF has no metadata key.
absl::Status InferFromTensors(const StoredTensors& tensors, const FamilyFormat& family,
                              ModelConfig& config) {
  config.tied_embeddings = !tensors.Has(StoredName(family.gguf, kOutputTensor));
  for (const FamilySetting& setting : family.settings) {
    if (setting.gguf_tensor.empty()) continue;
    config.family_settings[setting.key] = tensors.Has(setting.gguf_tensor) ? 1 : 0;
  }
  if (family.gguf.infer != nullptr) family.gguf.infer(tensors, config);
  const bool may_have_dense_layers = family.experts && family.experts->may_have_dense_layers;
  for (int layer = 0; layer < config.layers && may_have_dense_layers; ++layer) {
    if (tensors.Has(Cat(kLayerPrefix, layer, ".ffn_gate.weight"))) {
      config.experts.dense_layers.push_back(layer);
    }
  }
  if (!tensors.Has(kRopeDivisors)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const WeightSource source,
                   tensors.Find(kRopeDivisors, {1, config.head_size / 2}));
  const StoredFile& file = *tensors.table().at(kRopeDivisors).file;
  if (file.readable_bytes() < file.size()) return absl::OkStatus();  // Opened from headers only.
  ASSIGN_OR_RETURN(config.rope.divisors, ReadValues(source));
  for (const float divisor : config.rope.divisors) {
    if (std::isnormal(divisor) && divisor > 0) continue;
    return InvalidArgument(file.path(), ": ", kRopeDivisors, ": expected positive numbers, found ",
                           divisor);
  }
  return absl::OkStatus();
}

// An unused tensor means that part of the model's computation would be skipped.
absl::Status CheckAllUsed(const PublishedTensors& tensors, const std::vector<std::string>& used) {
  std::set<std::string> names = tensors.SourcesOf(used);
  names.insert(kRopeDivisors);
  const std::string drafting = tensors.StoredName(DraftingLayerPrefix(tensors.config()));
  for (const auto& [name, tensor] : tensors.stored().table()) {
    if (names.contains(name) || name.starts_with(drafting)) continue;
    return InvalidArgument(tensor.file->path(), ": tensor ", Quoted(name), " has no place in the ",
                           tensors.config().architecture,
                           " model that the rest of the file describes");
  }
  return absl::OkStatus();
}

uint64_t TokenizerDigest(const Metadata& metadata) {
  uint64_t digest = 0;
  const auto text = []<typename T>(const T& value) {
    if constexpr (std::is_same_v<T, Array>) {
      return Cat(value.bytes);
    } else {
      return Cat(value);
    }
  };
  for (const auto& [key, value] : metadata) {
    if (key.starts_with("tokenizer."))
      digest = Digest(std::visit(text, value), Digest(key, digest));
  }
  return digest;
}

absl::StatusOr<Checkpoint> CheckpointOf(FamilyTable families, const std::vector<Part>& parts) {
  const Metadata& metadata = parts.front().contents.metadata;
  absl::StatusOr<Settings> settings = ReadSettings(families, metadata);
  RETURN_IF_ERROR(WithContext(settings.status(), parts.front().file->path()));
  ASSIGN_OR_RETURN(const StoredTensors tensors, CollectTensors(parts, *settings));
  RETURN_IF_ERROR(InferFromTensors(tensors, settings->family, settings->model));

  Checkpoint checkpoint{
      .config = settings->model,
      .generation = settings->generation,
      .vocabulary = std::make_shared<const GgufVocabulary>(std::move(settings->vocabulary)),
      .vocabulary_file = parts.front().file->path()};
  const GgufFormat& format = settings->family.gguf;
  const PublishedTensors all(
      {PackedTensors(tensors, {Packing::kGguf}), ExpertSpellings(), settings->model.experts.count},
      settings->model, {.stored_name = std::bind_front(StoredName, format)});
  checkpoint.find_tensor = std::bind_front(FindWeight, all, format);
  checkpoint.check_all_used = std::bind_front(CheckAllUsed, all);
  checkpoint.is_quantized = std::ranges::any_of(tensors.table(), [](const auto& entry) {
    return IsQuantized(entry.second.encoding.value_or(Encoding::kF32));
  });
  checkpoint.identity = IdentityOf(checkpoint, TokenizerDigest(metadata));
  checkpoint.has_drafting_layer =
      all.Has(DraftingLayerPrefix(settings->model) + kDraftingInputTensor);
  if (const std::optional<Pooling> pooling = settings->pooling) {
    // GGUF has no key for normalising, and llama.cpp's server always does it.
    checkpoint.embedding = EmbeddingConfig{.poolings = {*pooling}, .normalizes = true};
    checkpoint.identity += Cat(" pooling ", static_cast<int>(*pooling));
  }
  for (const std::string& warning : settings->warnings) {
    checkpoint.warnings.push_back(Cat(parts.front().file->path(), ": ", warning));
  }
  return checkpoint;
}

absl::StatusOr<Checkpoint> OpenModel(FamilyTable families,
                                     const std::shared_ptr<const StoredFile>& file) {
  ASSIGN_OR_RETURN(const Part named, ParsePart(file));
  ASSIGN_OR_RETURN(const std::vector<Part> parts, AllParts(named));
  return CheckpointOf(families, parts);
}

}  // namespace

absl::StatusOr<Checkpoint> Open(FamilyTable families, const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const StoredFile> file, StoredFile::Open(path));
  return OpenModel(families, file);
}

absl::StatusOr<Checkpoint> OpenBytes(FamilyTable families, std::string_view bytes) {
  return OpenModel(families,
                   std::make_shared<const StoredFile>("the bytes", bytes, std::ssize(bytes)));
}

absl::StatusOr<Checkpoint> OpenFromHeaders(FamilyTable families,
                                           const std::vector<FileStart>& parts) {
  std::vector<Part> parsed;
  for (const auto& [path, bytes, size] : parts) {
    ASSIGN_OR_RETURN(Part part, ParsePart(std::make_shared<const StoredFile>(path, bytes, size)));
    parsed.push_back(std::move(part));
  }
  return CheckpointOf(families, parsed);
}

}  // namespace reprise::gguf
