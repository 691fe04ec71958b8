// What a GGUF file's metadata says of its model. Every error names a key.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/config.h"
#include "engine/checkpoint/family_format.h"
#include "engine/checkpoint/gguf/parser.h"
#include "engine/tokenizer/gguf_vocabulary.h"

namespace reprise::gguf {

struct Settings {
  Family family{};
  ModelConfig model;  // Without biases, tying and rope_divisors, which only the tensors tell.
  GenerationConfig generation;
  GgufVocabulary vocabulary;
  std::vector<std::string> warnings;  // As in a Checkpoint.
};

// A setting that would change the model's logits, and that Reprise lacks, is an error.
absl::StatusOr<Settings> ReadSettings(const Metadata& metadata);

// The split.* keys. A file that has none is part 0 of 1.
struct Split {
  int index = 0;
  int count = 1;
  int64_t tensors = 0;  // In all parts.

  bool operator==(const Split&) const = default;
};

absl::StatusOr<Split> ReadSplit(const Metadata& metadata);

}  // namespace reprise::gguf
