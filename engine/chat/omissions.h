// Detects parts of a conversation that a chat template would silently leave out of the prompt.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "engine/chat/chat_template.h"
#include "engine/chat/prompt.h"

namespace reprise {

// FAILED_PRECONDITION names the first tool, message or call that the model would not see. Reasoning
// is not checked, because templates leave out that of earlier turns on purpose.
absl::Status CheckNothingIsDropped(const ChatTemplate& chat_template,
                                   std::span<const ChatMessage> messages,
                                   std::optional<bool> thinking, std::span<const Tool> tools);

// Splits each message that has both content and tool calls in two: the content, then the calls.
// Some templates, such as Llama 3's, render only one or the other of a message.
std::vector<ChatMessage> SplitContentFromCalls(std::span<const ChatMessage> messages);

}  // namespace reprise
