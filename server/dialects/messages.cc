// Anthropic's /v1/messages and /v1/messages/count_tokens: reading the request.

#include <utility>

#include "engine/base/status.h"
#include "engine/chat/tool_calls/tool_checks.h"
#include "server/dialects/common_fields.h"
#include "server/dialects/endpoints.h"
#include "server/dialects/messages_writer.h"

namespace reprise {
namespace {

// Claude Code begins its system prompt with a block for billing, which differs in every request.
// Kept, it would defeat the prefix cache.
std::string ReadSystem(const Field& system) {
  std::string text;
  for (const Field& block : system.is_array() ? system.Items() : std::vector{system}) {
    std::string part = block ? ReadTextPart(block) : "";
    if (part.starts_with("x-anthropic-billing-header")) {
      const size_t line_end = part.find('\n');
      part.erase(0, line_end == part.npos ? line_end : line_end + 1);
    }
    AppendLine(text, part);
  }
  return text;
}

// Each tool_result block becomes a message of its own, in its place among the other blocks.
void ReadMessage(const Field& from, std::vector<ChatMessage>& messages) {
  const std::string role = from["role"].Required().OneOf({"user", "assistant", "system"});
  const Field content = from["content"].Required();
  if (role == "system") return messages.push_back({role, ReadSystem(content)});
  if (!content.First()) return messages.push_back({role, ReadContent(content)});
  bool has_message = false;  // Whether the last of `messages` is the one that text is added to.
  for (const Field& block : content.Items()) {
    const std::string type = block["type"].Required().String();
    if (messages.size() > kMaxMessages) {
      return block.Refuse(Cat("exceeds the limit of ", kMaxMessages, " messages and tool results"));
    }
    if (type == "tool_result") {
      messages.push_back({.role = "tool",
                          .content = (block["is_error"].Bool() == true ? "Error: " : "") +
                                     ReadContent(block["content"]),
                          .tool_call_id = block["tool_use_id"].Required().String()});
      has_message = false;
      continue;
    }
    if (!std::exchange(has_message, true)) messages.push_back({role});
    ChatMessage& message = messages.back();
    if (type == "tool_use") {
      message.tool_calls.push_back({.id = block["id"].Required().String(),
                                    .name = block["name"].Required().String(),
                                    .arguments = block["input"].ObjectText()});
    } else if (type == "thinking") {
      AppendLine(message.reasoning, block["thinking"].String());
    } else if (type != "redacted_thinking") {
      AppendLine(message.content, ReadTextPart(block));
    }
  }
}

void ReadConversation(const Field& body, Input& input) {
  if (std::string system = ReadSystem(body["system"]); !system.empty()) {
    input.messages.push_back({"system", std::move(system)});
  }
  const Field messages = body["messages"].Required();
  if (!messages.First()) messages.Refuse("must be a list of at least one message");
  for (const Field& message : messages.Items(kMaxMessages)) ReadMessage(message, input.messages);
  // A last message of the assistant's is the beginning of the answer.
  if (input.messages.empty() || input.messages.back().role != "assistant") return;
  const ChatMessage& last = input.messages.back();
  input.chat.continue_final_message =
      !last.content.empty() || !last.reasoning.empty() || !last.tool_calls.empty();
  if (!input.chat.continue_final_message) input.messages.pop_back();
}

void ReadTools(const Field& body, Generation& generation) {
  Request& request = generation.request;
  for (const Field& tool : body["tools"].Items(kMaxTools)) {
    // A tool of any other type is one that Anthropic defines, such as web_search, and is left out.
    if (tool["type"] && tool["type"].String() != "custom") continue;
    request.input.tools.push_back(ReadFunction(tool, tool["input_schema"]));
  }
  const Field choice = body["tool_choice"];
  if (!choice) return;
  const std::string type = choice["type"].Required().OneOf({"auto", "any", "tool", "none"});
  if (type == "none") request.tool_choice = ToolChoice::kNone;
  if (type == "any" || type == "tool") request.tool_choice = ToolChoice::kRequired;
  if (type == "tool") request.tool_name = choice["name"].Required().String();
  generation.names.Add("tool_name", "tool_choice.name");
  request.single_tool_call =
      choice["disable_parallel_tool_use"].Bool() == true && !request.input.tools.empty();
}

// The fields that the two endpoints share.
Generation ReadPrompt(const Field& body) {
  Generation generation = ReadCommonFields(body);
  Input& input = generation.request.input;
  ReadConversation(body, input);
  generation.names.AddLoosely("messages", "messages");
  ReadTools(body, generation);

  // As in Anthropic's API, the model thinks only when asked to. budget_tokens is a mere target
  // there.
  const Field thinking = body["thinking"];
  input.thinking = thinking && thinking["type"].Required().OneOf(
                                   {"enabled", "adaptive", "disabled"}) != "disabled";
  const Field output = body["output_config"];
  ReadTemplateOptions(body, output["effort"], input);
  if (const Field format = output["format"].Or(body["output_format"])) {
    format["type"].Required().OneOf({"json_schema"});
    ReadSchema(format["schema"].Required(), generation);
  }
  output.RefuseUnread();

  // The chat template decides which earlier thinking the model sees. No other edit is made.
  for (const Field& edit : body["context_management"]["edits"].Items()) {
    if (!edit["type"].String().starts_with("clear_thinking")) {
      edit.Refuse("is not supported by this server, which never edits a conversation");
    }
  }
  body["mcp_servers"].RequireDefault("[]");
  return generation;
}

}  // namespace

Generation ReadMessages(const Field& body, const ServedModel& model) {
  Generation generation = ReadPrompt(body);
  ReadMaxTokens(body["max_tokens"].Required(), generation);
  ReadStop(body["stop_sequences"], generation);
  const bool shows_thinking = body["thinking"]["display"].String() != "omitted";
  generation.writer =
      NewMessagesWriter(generation.stream, model.NameFor(body["model"].String()), shows_thinking);
  return generation;
}

absl::StatusOr<JsonText> CountMessageTokens(const Field& body, const ServedModel& model) {
  const Generation generation = ReadPrompt(body);
  body.Ignore({"max_tokens", "stop_sequences"});
  RETURN_IF_ERROR(body.CheckAllRead());
  ASSIGN_OR_RETURN(const auto tokens, model.engine()->Tokenize(generation.request.input));
  return Object({{"input_tokens", tokens.size()}});
}

}  // namespace reprise
