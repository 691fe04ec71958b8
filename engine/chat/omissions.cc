#include "engine/chat/omissions.h"

#include <charconv>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/base/utf8.h"

namespace reprise {
namespace {

// Digits and underscores survive any change of case or escaping. A request that contains this text
// can only hide an omission from its own check.
constexpr std::string_view kProbe = "_7305_1946_";

}  // namespace

// Renders a copy of the conversation in which every tool, message and call holds a numbered probe,
// and looks for each probe in the output.
absl::Status CheckNothingIsDropped(RenderFunction render, std::span<const ChatMessage> messages,
                                   std::span<const Tool> tools,
                                   std::span<const MessageSource> sources) {
  std::vector<std::string> missing;  // [i]: the field with probe i. Cleared when found.
  const auto probe = [&](std::string field) {
    missing.push_back(std::move(field));
    return Cat(kProbe, missing.size() - 1, "_");
  };
  std::vector<Tool> probed_tools(tools.begin(), tools.end());
  for (size_t i = 0; i < tools.size(); ++i) probed_tools[i].name = probe(Cat("tools[", i, "]"));
  std::vector<ChatMessage> probed(messages.begin(), messages.end());
  for (size_t i = 0; i < probed.size(); ++i) {
    ChatMessage& message = probed[i];
    const MessageSource source = sources.empty() ? MessageSource{i, message.role} : sources[i];
    const bool is_result = message.role == "tool";
    const bool is_continued =
        message.role == "assistant" && i + 1 == probed.size() && message.tool_calls.empty();
    if (is_result || is_continued || !IsBlank(message.content)) {
      // The probe goes at both ends, because a template may keep only the text before or after a
      // tag such as </think>.
      const std::string probe_text =
          probe(Cat("messages[", source.index, "], ",
                    is_result ? "a result" : Cat("from the ", Excerpt(source.role))));
      message.content = Cat(probe_text, message.content, probe_text);
    }
    for (size_t j = 0; j < message.tool_calls.size(); ++j) {
      message.tool_calls[j].name = probe(Cat("messages[", source.index, "].tool_calls[", j, "]"));
    }
  }
  ASSIGN_OR_RETURN(const MarkedText chat, render(probed, probed_tools));

  const std::string_view text = chat.view();
  for (size_t at = text.find(kProbe); at != text.npos; at = text.find(kProbe, at + 1)) {
    size_t number = missing.size();
    std::from_chars(text.data() + at + kProbe.size(), text.data() + text.size(), number);
    if (number < missing.size()) missing[number].clear();
  }
  for (const std::string& field : missing) {
    if (field.empty()) continue;
    return absl::FailedPreconditionError(
        Cat("the model's chat template leaves out ", field, ", so the model would not see it; ",
            "put its words in another message, or serve the model with --chat-template"));
  }
  return absl::OkStatus();
}

bool KeepsLateSystemMessages(RenderFunction render, std::span<const Tool> tools) {
  std::vector<ChatMessage> probed;
  for (const char* role : {"system", "system", "user", "assistant", "system", "user"}) {
    probed.push_back({role, Cat(kProbe, probed.size(), "_")});
  }
  const absl::StatusOr<MarkedText> chat = render(probed, tools);
  if (!chat.ok()) return false;
  size_t at = 0;
  for (const ChatMessage& message : probed) at = chat->view().find(message.content, at);
  return at != std::string_view::npos;
}

}  // namespace reprise
