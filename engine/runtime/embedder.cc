#include "engine/runtime/embedder.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/errors.h"

namespace reprise {

int Embedder::default_dimensions() const {
  return config_.ok() ? std::min(config_->dimensions.value_or(all_dimensions()), all_dimensions())
                      : 0;
}

absl::Status Embedder::Check(const Input& input, const EmbeddingFields& fields) const {
  if (!config_.ok()) {
    return Error(ErrorReason::kUnsupported,
                 Cat("this model gives no embeddings: ", config_.status().message()));
  }
  if (fields.dimensions == 0U || fields.dimensions > static_cast<uint32_t>(all_dimensions())) {
    return FieldError(ErrorReason::kBadRequest, Cat("dimensions is ", *fields.dimensions,
                                                    "; it must be from 1 to ", all_dimensions()));
  }
  if (!input.messages.empty())
    return FieldError(ErrorReason::kBadRequest, "messages cannot be embedded; send a text");
  if (!fields.prompt_name.empty() && !input.prompt_token_ids.empty()) {
    return FieldError(ErrorReason::kBadRequest,
                      "prompt_name needs a text, because tokens are used as they are");
  }
  if (!fields.prompt_name.empty() && !config_->prompts.contains(fields.prompt_name)) {
    const auto names = std::views::keys(config_->prompts);
    return FieldError(
        ErrorReason::kBadRequest,
        Cat("prompt_name is ", Excerpt(fields.prompt_name), "; the model has ",
            names.empty() ? "no prompts"
                          : absl::StrJoin(std::vector(names.begin(), names.end()), ", ")));
  }
  const bool would_skip_prompt = !config_->pools_prompt && !config_->uses_chat_template &&
                                 config_->poolings != std::vector{Pooling::kLast};
  if (would_skip_prompt && !input.prompt.empty() && !PromptFor(fields).empty()) {
    return FieldError(ErrorReason::kUnsupported,
                      "prompt_name: the model's pooling leaves a prompt out (include_prompt), "
                      "which Reprise lacks");
  }
  return absl::OkStatus();
}

const std::string& Embedder::PromptFor(const EmbeddingFields& fields) const {
  return fields.prompt_name.empty() ? config_->default_prompt
                                    : config_->prompts.at(fields.prompt_name);
}

Pooler Embedder::NewPooler(const EmbeddingFields& fields, int tokens) const {
  return {*config_, width_, tokens, fields.dimensions};
}

}  // namespace reprise
