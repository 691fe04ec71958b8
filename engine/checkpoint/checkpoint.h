// A checkpoint is a stored model: a Hugging Face folder, a GGUF file or a random model, behind one
// interface. Opening a checkpoint checks its files, and keeps no weight in memory.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/config.h"
#include "engine/checkpoint/embedding_config.h"
#include "engine/graph/weight_source.h"

namespace reprise {

// With tied embeddings, kEmbeddingTensor is the output matrix too.
inline constexpr char kEmbeddingTensor[] = "model.embed_tokens.weight";
inline constexpr char kOutputTensor[] = "lm_head.weight";

// Finds a tensor by its Hugging Face name. A vector's shape is [1, width]. NOT_FOUND if there is no
// such tensor, and another error if its shape differs. The result keeps its file open, so it may
// outlive the checkpoint.
using TensorFinder = std::function<absl::StatusOr<WeightSource>(const std::string& name, Shape)>;

struct GgufVocabulary;

struct Checkpoint {
  ModelConfig config;
  GenerationConfig generation;
  TensorFinder find_tensor;
  // Given the names of all the weights that the model uses, fails if the files hold a decoder
  // tensor that would be ignored. May be null.
  std::function<absl::Status(const std::vector<std::string>& names)> check_all_used;
  // The tokenizer comes from the files in `folder` or, for GGUF, from `vocabulary`. A random model
  // has neither, and uses the built-in tokenizer.
  std::optional<std::filesystem::path> folder;
  std::shared_ptr<const GgufVocabulary> vocabulary;
  std::string vocabulary_file;               // The GGUF file's path, for messages.
  std::optional<std::string> chat_template;  // Given by the user, in place of the model's own.
  // A digest of the settings, --quantize and a GGUF file's tokenizer, but not of the weights. It is
  // the same for copies of one checkpoint wherever they are stored.
  std::string identity;
  bool is_quantized = false;  // Whether any tensor is quantised.
  // Lines for the log: ambiguous settings, and sampling defaults that Reprise does not implement.
  std::vector<std::string> warnings;
  bool has_drafting_layer = false;  // See drafting_tensors.h.
  bool generates = true;            // An embedding model may lack the output matrix.
  // Or why the model gives no embeddings.
  absl::StatusOr<EmbeddingConfig> embedding = absl::FailedPreconditionError(
      "it has no sentence-transformers files (modules.json), or GGUF's pooling_type, that say how");
};

// Whether `model` begins with "random:".
bool IsRandomModel(std::string_view model);

// `model` is a Hugging Face folder, a GGUF file or any part of a split one, or a name such as
// "random:qwen3-14b" or "random:qwen3-4b:f16".
absl::StatusOr<Checkpoint> OpenCheckpoint(FamilyTable families, std::string_view model);

// The first bytes of a file of weights that is still being downloaded.
struct FileStart {
  std::string path;
  std::string bytes;
  int64_t size = 0;  // Of the whole file.
};

// Opens a folder from the headers of its safetensors files, to check a model before downloading the
// rest. The result has no sampling defaults, and its weights can be found but not read. `files`
// must outlive the result.
absl::StatusOr<Checkpoint> OpenFolderFromHeaders(FamilyTable families,
                                                 const std::filesystem::path& folder,
                                                 const std::vector<FileStart>& files);

}  // namespace reprise
