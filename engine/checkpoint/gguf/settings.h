// Reads a model's settings and vocabulary from a GGUF file's metadata. Every error names a key.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/config.h"
#include "engine/checkpoint/embedding_config.h"
#include "engine/checkpoint/family_format.h"
#include "engine/checkpoint/gguf/parser.h"
#include "engine/tokenizer/gguf_vocabulary.h"

namespace reprise::gguf {

struct Settings {
  FamilyFormat family;
  // Lacks what only the tensors show: tied_embeddings, rope_divisors, and the family's settings
  // that have a gguf_tensor.
  ModelConfig model;
  int drafting_layers = 0;  // Stored after the model's own layers. Only the first is used.
  std::optional<Pooling> pooling;
  GenerationConfig generation;
  GgufVocabulary vocabulary;
  std::vector<std::string> warnings;  // See Checkpoint::warnings.
};

// A setting that would change the model's logits, and that Reprise does not implement, is an error.
absl::StatusOr<Settings> ReadSettings(FamilyTable families, const Metadata& metadata);

// The split.* keys. A file that has none is part 0 of 1.
struct Split {
  int index = 0;
  int count = 1;
  int64_t tensors = 0;  // The number of tensors in all parts together.

  bool operator==(const Split&) const = default;
};

absl::StatusOr<Split> ReadSplit(const Metadata& metadata);

}  // namespace reprise::gguf
