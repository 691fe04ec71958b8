#include "engine/loading.h"

namespace reprise {

absl::StatusOr<std::unique_ptr<TextCodec>> LoadCodec(const Checkpoint& checkpoint) {
  return checkpoint.folder ? TextCodec::Load(*checkpoint.folder)
                           : TextCodec::BuiltIn(checkpoint.config.embedding_rows);
}

ModelOptions LimitsOf(const EngineOptions& options) {
  return {.max_context = options.max_context.value_or(0),
          .max_sequences = options.max_sequences.value_or(0),
          .max_batch_tokens = options.max_batch_tokens.value_or(0),
          .kv_cache_tokens = options.kv_cache_tokens.value_or(0)};
}

}  // namespace reprise
