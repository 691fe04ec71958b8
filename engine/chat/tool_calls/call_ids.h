// The ids of tool calls. They look random, and are the same in every process.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "engine/chat/prompt.h"
#include "engine/chat/tool_calls/tool_format.h"

namespace reprise {

// A hash of the messages' contents, calls and ids.
uint64_t ConversationDigest(std::span<const ChatMessage> messages);

// The id that `number` stands for.
std::string MakeCallId(const ToolFormat& format, uint64_t number);

// `id` if it has kShortIdLength letters and digits, and otherwise such an id that is made from it.
std::string AsShortId(std::string_view id);

}  // namespace reprise
