// Detects parts of a conversation that a chat template would silently leave out of the prompt.
#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/chat/prompt.h"
#include "engine/chat/rewrites.h"
#include "engine/tokenizer/marked_text.h"

namespace reprise {

// ChatTemplate::Render, with the rest of the request's arguments.
using RenderFunction = absl::FunctionRef<absl::StatusOr<MarkedText>(std::span<const ChatMessage>,
                                                                    std::span<const Tool>)>;

// FAILED_PRECONDITION names the first tool, message or call that the model would not see. Reasoning
// is not checked, because templates leave out that of earlier turns on purpose. If
// `messages` are not the request's own, `sources` says how to name each.
absl::Status CheckNothingIsDropped(RenderFunction render, std::span<const ChatMessage> messages,
                                   std::span<const Tool> tools,
                                   std::span<const MessageSource> sources = {});

// Whether the template renders system messages after the first message, each in its place. Others
// refuse them, drop them or move them to the front.
bool KeepsLateSystemMessages(RenderFunction render, std::span<const Tool> tools);

}  // namespace reprise
