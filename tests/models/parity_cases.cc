// make_expected.py builds the same models for transformers.
#include "tests/models/parity_cases.h"

#include <cmath>
#include <iterator>
#include <sstream>
#include <string>

#include "engine/base/status.h"
#include "engine/checkpoint/random.h"

namespace reprise {
namespace {

// The build quotes the files in expected/, so that a test program needs nothing beside it.
constexpr char kRandomQwen3Logits[] =
#include "expected/random_qwen3.inc"
    ;
constexpr char kRandomLlamaLogits[] =
#include "expected/random_llama.inc"
    ;
constexpr char kSmolLm2Logits[] =
#include "expected/smollm2.inc"
    ;

template <typename T>
std::vector<T> ReadRest(std::istream& words) {
  return {std::istream_iterator<T>(words), std::istream_iterator<T>()};
}

ExpectedLogits ParseExpected(const std::string& text) {
  ExpectedLogits expected;
  std::istringstream lines(text);
  for (std::string line, kind; std::getline(lines, line);) {
    std::istringstream words(line);
    words >> kind;
    if (kind == "stride") {
      words >> expected.stride;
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

// Large queries make attention peaked, so that a wrong key shows. Embeddings about as large as all
// the layers' updates together keep rounding errors from growing until they would hide a fault.
ValueRange RangeOf(std::string_view name, Shape shape, int layers) {
  if (name.ends_with("q_norm.weight")) return {3, 1.5};
  if (name.ends_with("norm.weight")) return {1, 0.75};
  if (name.ends_with(".bias")) return {0, 0.5};
  if (name == kEmbeddingTensor) return {0, std::sqrt(layers)};
  return {0, (name.ends_with("q_proj.weight") ? 3 : 1) * std::sqrt(3.0 / shape.width)};
}

absl::StatusOr<ParityCase> MakeCase(const Checkpoint& checkpoint, int vocabulary,
                                    const char* expected) {
  ASSIGN_OR_RETURN(RecordedModel model, RecordModel(checkpoint, vocabulary));
  return ParityCase{std::move(model), vocabulary, ParseExpected(expected)};
}

absl::StatusOr<ParityCase> RandomCase(ModelConfig config, Encoding encoding, const char* expected) {
  config.embedding_rows = 72;
  config.max_context = 256;
  const auto find_tensor = [&](const std::string& name, Shape shape) {
    return RandomTensor(name, shape, encoding, RangeOf(name, shape, config.layers));
  };
  return MakeCase({.config = config, .find_tensor = find_tensor}, /*vocabulary=*/67, expected);
}

}  // namespace

absl::StatusOr<ParityCase> RandomQwen3Case() {
  return RandomCase({.architecture = "qwen3",
                     .layers = 40,
                     .hidden_size = 64,
                     .mlp_size = 104,
                     .query_heads = 10,
                     .kv_heads = 2,
                     .head_size = 64,
                     .norm_epsilon = 1e-6F,
                     .rope_theta = 1e6F},
                    Encoding::kBf16, kRandomQwen3Logits);
}

absl::StatusOr<ParityCase> RandomLlamaCase() {
  return RandomCase({.architecture = "llama",
                     .layers = 3,
                     .hidden_size = 72,
                     .mlp_size = 88,
                     .query_heads = 2,
                     .kv_heads = 2,
                     .head_size = 128,
                     .norm_epsilon = 1e-5F,
                     .rope_theta = 500,
                     .rope_scaling = Llama3RopeScaling{8, 1, 4, 64},
                     .tied_embeddings = true,
                     .attention_bias = true,
                     .mlp_bias = true},
                    Encoding::kF16, kRandomLlamaLogits);
}

absl::StatusOr<ParityCase> SmolLm2Case(std::string_view folder) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(folder));
  return MakeCase(checkpoint, checkpoint.config.embedding_rows, kSmolLm2Logits);
}

}  // namespace reprise
