// A model's chat template, given the variables that transformers gives it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/chat/jinja/syntax.h"
#include "engine/chat/prompt.h"
#include "engine/tokenizer/marked_text.h"

namespace reprise {

// Immutable, so any number of threads may use one at once.
class ChatTemplate {
 public:
  // `token_names` become variables: "bos_token" and its like. An error gives the line at fault.
  static absl::StatusOr<std::unique_ptr<const ChatTemplate>> Parse(
      std::string_view source, const std::map<std::string, std::string>& token_names);

  // Ends with the cue for the assistant's turn. Errors are as for TextCodec::EncodeChat. The
  // arguments have passed CheckTools.
  absl::StatusOr<MarkedText> Render(std::span<const ChatMessage> messages,
                                    std::optional<bool> thinking,
                                    std::span<const Tool> tools = {}) const;

 private:
  ChatTemplate() = default;

  jinja::Body body_;
  jinja::Variables variables_;  // Those that are the same for every request.
};

}  // namespace reprise
