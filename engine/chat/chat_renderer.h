// Renders a request's conversation so that the model sees all of it. Where the template would
// refuse or lose a part, the messages are rewritten first (rewrites.h).
#pragma once

#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/chat/chat_template.h"
#include "engine/chat/continuation.h"
#include "engine/chat/prompt.h"
#include "engine/chat/tool_calls/tool_format.h"
#include "engine/tokenizer/vocabulary.h"

namespace reprise {

struct ChatRenderer {
  // Arguments and errors are as for TextCodec::EncodeChat.
  absl::StatusOr<RenderedChat> Render(std::span<const ChatMessage> messages,
                                      std::optional<bool> thinking, std::span<const Tool> tools,
                                      const ChatOptions& options) const;

  const ChatTemplate& chat_template;
  const ToolFormat* tool_format;  // That of `chat_template`, or null if it has none.
  const ThinkingMarks& thinking_marks;
  // Gets the first rendering, so that it can refuse one that is too long before any more work.
  absl::FunctionRef<absl::Status(const MarkedText&)> check_length;
};

}  // namespace reprise
