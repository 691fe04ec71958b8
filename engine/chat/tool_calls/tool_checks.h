// Checks the fields about tools. An error is INVALID_ARGUMENT, and names the field and its limit.
#pragma once

#include <span>

#include "absl/status/status.h"
#include "engine/chat/prompt.h"

namespace reprise {

inline constexpr int kMaxTools = 128;
inline constexpr int kMaxToolNameBytes = 128;
inline constexpr int kMaxToolCalls = 1024;  // In one message.
// Of a call that the model makes. It is sent whole, so it must fit one message.
inline constexpr int kMaxArgumentBytes = 1'000'000;
// Of the same call's `unchecked`, with kUncheckedPathOverhead for each path.
inline constexpr int kMaxUncheckedBytes = 32 << 10;
inline constexpr int kUncheckedPathOverhead = 4;

// All but the JSON texts, which are checked as they are read for the template.
absl::Status CheckTools(std::span<const ChatMessage> messages, std::span<const Tool> tools);

// tool_choice and tool_name.
absl::Status CheckToolChoice(const AnswerRules& rules);

}  // namespace reprise
