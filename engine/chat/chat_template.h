// Renders a conversation with a model's Jinja chat template, which gets the same variables as in
// transformers.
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
  // Each entry of `token_names`, such as "bos_token", becomes a variable. An error gives the line
  // at fault.
  static absl::StatusOr<std::unique_ptr<const ChatTemplate>> Parse(
      std::string_view source, const std::map<std::string, std::string>& token_names);

  // The text ends with the generation prompt, which opens the assistant's turn. `messages` and
  // `tools` must have passed CheckTools. Errors are as for TextCodec::EncodeChat.
  absl::StatusOr<MarkedText> Render(std::span<const ChatMessage> messages,
                                    std::optional<bool> thinking,
                                    std::span<const Tool> tools = {}) const;

 private:
  ChatTemplate() = default;

  jinja::Body body_;
  jinja::Variables variables_;  // The variables that are the same for every request.
};

}  // namespace reprise
