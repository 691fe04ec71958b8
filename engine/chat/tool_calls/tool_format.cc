#include "engine/chat/tool_calls/tool_format.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "engine/chat/chat_template.h"
#include "engine/chat/omissions.h"

namespace reprise {
namespace {

constexpr std::array kFormats = {
    // Qwen and Hermes.
    ToolFormat{.open = "<tool_call>", .close = "</tool_call>", .arguments_key = "arguments"},
    // Llama 3.
    ToolFormat{
        .open = "<|python_tag|>", .arguments_key = "parameters", .separator = ";", .bare = true},
};

// Text that no template contains, so that it can be located in a rendering.
constexpr std::string_view kProbe = "reprise_probe";

template <typename... Pieces>
absl::Status Unsupported(const Pieces&... pieces) {
  return absl::FailedPreconditionError(Cat("the model's chat template ", pieces...));
}

// A question, an answer of `calls` calls, and their results. With no calls, the answer is kProbe.
std::vector<ChatMessage> ProbeConversation(int calls) {
  std::vector<ChatMessage> messages = {{"user", "Question"},
                                       {"assistant", calls == 0 ? Cat(kProbe) : ""}};
  for (int i = 0; i < calls; ++i) {
    const std::string id = Cat("callcall", i);  // Some templates insist on nine characters.
    messages[1].tool_calls.push_back({id, "lookup", R"({"key": "value"})"});
    messages.push_back({.role = "tool", .content = "Result", .tool_call_id = id});
  }
  if (calls == 0) messages.push_back({"user", "Thanks"});
  return messages;
}

// `call` and `answer` are renderings of ProbeConversation(1) and ProbeConversation(0), without
// white space.
bool IsWrittenIn(const ToolFormat& format, std::string_view call, std::string_view answer) {
  const std::string object =
      Cat(R"({"name":"lookup",")", format.arguments_key, R"(":{"key":"value"}})");
  if (call.find(Cat(format.open, object, format.close)) != std::string_view::npos) return true;
  // A bare object must start exactly where a plain answer would. Otherwise it is inside unknown
  // markup.
  return format.bare && call.starts_with(Cat(answer.substr(0, answer.find(kProbe)), object));
}

}  // namespace

std::string WithoutWhiteSpace(std::string_view text) {
  std::string rest(text);
  std::erase_if(rest, absl::ascii_isspace);
  return rest;
}

std::vector<std::string> CallOpenings(const ToolFormat& format, std::span<const Tool> tools) {
  std::vector<std::string> openings = {std::string(format.open)};
  if (!format.bare) return openings;
  for (const std::string_view head : kCallHeads) {
    for (const Tool& tool : tools) openings.push_back(Cat(head, tool.name, "\""));
  }
  std::ranges::sort(openings);
  return openings;
}

absl::StatusOr<ToolFormat> LearnToolFormat(const ChatTemplate& chat_template) {
  const std::vector<Tool> tools = {{"lookup", "Looks up a key.", R"({
      "type": "object", "properties": {"key": {"type": "string", "description": "The key."}},
      "required": ["key"]})"}};
  const auto render = [&](int calls) -> absl::StatusOr<std::string> {
    const std::vector<ChatMessage> messages = ProbeConversation(calls);
    const absl::StatusOr<MarkedText> chat = chat_template.Render(messages, {}, tools);
    if (chat.ok()) return WithoutWhiteSpace(chat->view());
    return absl::FailedPreconditionError(
        Cat("tools cannot be used, because a trial with one failed in ", chat.status().message()));
  };
  ASSIGN_OR_RETURN(const std::string answer, render(0));
  if (answer.find(tools[0].name) == std::string::npos) {
    return Unsupported("has no tools; leave them out, or serve a model that has");
  }
  ASSIGN_OR_RETURN(const std::string call, render(1));
  for (ToolFormat format : kFormats) {
    if (!IsWrittenIn(format, call, answer)) continue;
    format.several_calls =
        CheckNothingIsDropped(chat_template, ProbeConversation(2), {}, tools).ok();
    return format;
  }
  return Unsupported("does not write calls of tools in a format that can be read back; those are ",
                     "Qwen's <tool_call> blocks of JSON, and Llama 3's bare JSON");
}

}  // namespace reprise
