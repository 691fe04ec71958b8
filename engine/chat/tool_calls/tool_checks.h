// Validates a request's tools and tool calls. An error is INVALID_ARGUMENT, and names the field and
// its limit.
#pragma once

#include <span>

#include "absl/status/status.h"
#include "engine/chat/prompt.h"

namespace reprise {

inline constexpr int kMaxTools = 128;
inline constexpr int kMaxToolNameBytes = 128;
inline constexpr int kMaxToolCalls = 1024;  // In one message.
// Limits the arguments of a call that the model makes. A call is sent whole, so it must fit in one
// response message.
inline constexpr int kMaxArgumentBytes = 1'000'000;
// Limits ToolCall::unchecked in such a call, counting kUncheckedPathOverhead extra bytes per path.
inline constexpr int kMaxUncheckedBytes = 32 << 10;
inline constexpr int kUncheckedPathOverhead = 4;

// Checks everything except the JSON in parameters and arguments, which ChatTemplate checks as it
// parses them.
absl::Status CheckTools(std::span<const ChatMessage> messages, std::span<const Tool> tools);

// Checks that tool_choice and tool_name agree with each other and with the tools.
absl::Status CheckToolChoice(const AnswerRules& rules);

}  // namespace reprise
