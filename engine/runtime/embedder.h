// The part of preparing a request that is particular to embeddings. Every error is one of
// engine/errors.h.
#pragma once

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "engine/checkpoint/embedding_config.h"
#include "engine/request.h"
#include "engine/runtime/pooler.h"

namespace reprise {

class Embedder {
 public:
  // `config` is as Checkpoint::embedding, and `width` is that of the model's final rows.
  Embedder(absl::StatusOr<EmbeddingConfig> config, int width)
      : config_(std::move(config)), width_(width) {}

  // 0 if the model gives no embeddings.
  int default_dimensions() const;

  // The other methods are for a request that has passed this.
  absl::Status Check(const Input& input, const EmbeddingFields& fields) const;
  const EmbeddingConfig& config() const { return *config_; }
  // The text that goes before the input's.
  const std::string& PromptFor(const EmbeddingFields& fields) const;
  // The embedder must outlive the result.
  Pooler NewPooler(const EmbeddingFields& fields, int tokens) const;

 private:
  int all_dimensions() const { return static_cast<int>(config_->poolings.size()) * width_; }

  absl::StatusOr<EmbeddingConfig> config_;
  int width_;
};

}  // namespace reprise
