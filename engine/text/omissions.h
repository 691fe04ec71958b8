// Finds what a chat template would leave out of a conversation.
#pragma once

#include <optional>
#include <span>

#include "absl/status/status.h"
#include "engine/text/chat_template.h"
#include "engine/text/prompt.h"

namespace reprise {

// FAILED_PRECONDITION names the first tool, message or call that the model would not see. Templates
// are meant to leave out old reasoning, and Llama's the words beside a call, so those pass.
absl::Status CheckNothingIsDropped(const ChatTemplate& chat_template,
                                   std::span<const ChatMessage> messages,
                                   std::optional<bool> thinking, std::span<const Tool> tools);

}  // namespace reprise
