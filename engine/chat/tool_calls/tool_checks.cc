#include "engine/chat/tool_calls/tool_checks.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"

namespace reprise {
namespace {

// Templates write a name between quotes as it is, so it must need no escapes in JSON.
absl::Status CheckName(std::string_view field, std::string_view name) {
  if (name.empty() || name.size() > kMaxToolNameBytes) {
    return InvalidArgument(field, ".name has ", name.size(), " bytes; it must have 1 to ",
                           kMaxToolNameBytes);
  }
  const auto needs_escape = [](char c) { return c == '"' || c == '\\' || absl::ascii_iscntrl(c); };
  if (IsUtf8(name) && std::ranges::none_of(name, needs_escape)) return absl::OkStatus();
  return InvalidArgument(field,
                         ".name must be UTF-8 with no quote, backslash or control character");
}

absl::Status CheckCalls(const ChatMessage& message, size_t index) {
  if (!message.tool_call_id.empty() && message.role != "tool") {
    return InvalidArgument("messages[", index, "] has a tool_call_id, so its role must be tool");
  }
  const std::vector<ToolCall>& calls = message.tool_calls;
  if (calls.empty()) return absl::OkStatus();
  const std::string field = Cat("messages[", index, "].tool_calls");
  if (message.role != "assistant") return InvalidArgument(field, " needs the role assistant");
  if (calls.size() > kMaxToolCalls) {
    return InvalidArgument(field, " has ", calls.size(), " calls; the limit is ", kMaxToolCalls);
  }
  for (size_t i = 0; i < calls.size(); ++i) {
    RETURN_IF_ERROR(CheckName(Cat(field, "[", i, "]"), calls[i].name));
    if (!IsUtf8(calls[i].id)) return InvalidArgument(field, "[", i, "].id is not valid UTF-8");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckTools(std::span<const ChatMessage> messages, std::span<const Tool> tools) {
  if (tools.size() > kMaxTools) {
    return InvalidArgument("tools has ", tools.size(), " entries; the limit is ", kMaxTools);
  }
  for (size_t i = 0; i < tools.size(); ++i) {
    const std::string field = Cat("tools[", i, "]");
    RETURN_IF_ERROR(CheckName(field, tools[i].name));
    const size_t first = std::ranges::find(tools, tools[i].name, &Tool::name) - tools.begin();
    if (first != i) {
      return InvalidArgument(field, ".name is ", tools[i].name, ", as is that of tools[", first,
                             "]; each tool needs a name of its own");
    }
    if (!IsUtf8(tools[i].description)) {
      return InvalidArgument(field, ".description is not valid UTF-8");
    }
  }
  for (size_t i = 0; i < messages.size(); ++i) RETURN_IF_ERROR(CheckCalls(messages[i], i));
  return absl::OkStatus();
}

absl::Status CheckToolChoice(const AnswerRules& rules) {
  const bool required = rules.tool_choice == ToolChoice::kRequired;
  if (required && rules.tools.empty()) {
    return InvalidArgument("tool_choice is TOOL_CHOICE_REQUIRED, but there are no tools");
  }
  if (rules.tool_name.empty()) return absl::OkStatus();
  if (!required) return InvalidArgument("tool_name needs tool_choice TOOL_CHOICE_REQUIRED");
  if (std::ranges::find(rules.tools, rules.tool_name, &Tool::name) != rules.tools.end()) {
    return absl::OkStatus();
  }
  return InvalidArgument("tool_name is ", Excerpt(rules.tool_name),
                         ", which is not the name of any of the tools");
}

}  // namespace reprise
