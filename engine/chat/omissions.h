// Finds what a chat template would leave out of a conversation.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "engine/chat/chat_template.h"
#include "engine/chat/prompt.h"

namespace reprise {

// FAILED_PRECONDITION names the first tool, message or call that the model would not see. Templates
// are meant to leave out old reasoning, so that passes.
absl::Status CheckNothingIsDropped(const ChatTemplate& chat_template,
                                   std::span<const ChatMessage> messages,
                                   std::optional<bool> thinking, std::span<const Tool> tools);

// Gives the words beside a message's calls a message of their own, before the calls. Some
// templates, such as Llama 3's, write either a message's words or its calls.
std::vector<ChatMessage> WithWordsBeforeCalls(std::span<const ChatMessage> messages);

}  // namespace reprise
