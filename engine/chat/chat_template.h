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

// What a rendering may need besides the conversation.
struct TemplateExtras {
  jinja::Variables variables;  // From template_variables.h.
  // Whether the text ends with the generation prompt, which opens the assistant's turn.
  bool add_generation_prompt = true;
  // For a template that renders no calls. If set, a message's content is followed by this mark
  // and a JSON list of its calls.
  std::string_view mark_of_calls_in_content;
};

// Immutable, so any number of threads may use one at once.
class ChatTemplate {
 public:
  // Each entry of `token_names`, such as "bos_token", becomes a variable. An error gives the line
  // at fault.
  static absl::StatusOr<std::unique_ptr<const ChatTemplate>> Parse(
      std::string_view source, const std::map<std::string, std::string>& token_names);

  // `messages` and `tools` must have passed CheckTools. Errors are as for TextCodec::EncodeChat.
  absl::StatusOr<MarkedText> Render(std::span<const ChatMessage> messages,
                                    std::optional<bool> thinking, std::span<const Tool> tools = {},
                                    const TemplateExtras& extras = {}) const;

  // Fails as Render does if a message is malformed.
  static absl::Status CheckMessages(std::span<const ChatMessage> messages);

 private:
  ChatTemplate() = default;

  jinja::Body body_;
  jinja::Variables variables_;  // The variables that are the same for every request.
};

}  // namespace reprise
