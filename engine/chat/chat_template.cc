#include "engine/chat/chat_template.h"

#include <utility>

#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/chat/jinja/evaluator.h"
#include "engine/chat/jinja/json.h"
#include "engine/chat/jinja/parser.h"

namespace reprise {
namespace {

using jinja::Value;

// The four standard roles are trusted, because some templates build a token's name from the role,
// such as <|user|>. Any other role is arbitrary text from the request.
Origin OriginOfRole(std::string_view role) {
  const bool known = role == "system" || role == "user" || role == "assistant" || role == "tool";
  return known ? Origin::kTrusted : Origin::kRequest;
}

Value FromRequest(std::string_view text) { return Value(MarkedText(text, Origin::kRequest)); }

// Converts `items` to a Jinja list. `convert` takes an item and, for errors, its field's name, such
// as "tools[2]".
template <typename Item, typename Convert>
absl::StatusOr<Value> ToList(std::span<const Item> items, std::string_view field,
                             const Convert& convert) {
  jinja::List list;
  size_t cost = 0;
  for (const Item& item : items) {
    ASSIGN_OR_RETURN(Value value, convert(item, Cat(field, "[", list.size(), "]")));
    cost += list.emplace_back(std::move(value)).cost();
    if (cost > jinja::kMaxCost) return WithContext(jinja::TooLarge(), field);
  }
  return Value(std::move(list));
}

// Wraps a tool or a call as transformers documents: {"type": "function", "function": ...}.
jinja::Dict Function(jinja::Dict function) {
  return {{Value("type"), Value("function")}, {Value("function"), Value(std::move(function))}};
}

absl::StatusOr<Value> ToolValue(const Tool& tool, std::string_view field) {
  constexpr std::string_view kNoParameters = R"({"type": "object", "properties": {}})";
  const absl::StatusOr<Value> parameters =
      jinja::ReadJsonObject(IsBlank(tool.parameters) ? kNoParameters : tool.parameters);
  if (!parameters.ok()) return WithContext(parameters.status(), Cat(field, ".parameters"));
  return Value(Function({{Value("name"), FromRequest(tool.name)},
                         {Value("description"), FromRequest(tool.description)},
                         {Value("parameters"), *parameters}}));
}

absl::StatusOr<Value> CallValue(const ToolCall& call, std::string_view field) {
  const absl::StatusOr<Value> arguments =
      jinja::ReadJsonObject(IsBlank(call.arguments) ? "{}" : std::string_view(call.arguments));
  if (!arguments.ok()) return WithContext(arguments.status(), Cat(field, ".arguments"));
  jinja::Dict dict =
      Function({{Value("name"), FromRequest(call.name)}, {Value("arguments"), *arguments}});
  if (!call.id.empty()) dict.emplace_back(Value("id"), FromRequest(call.id));
  return Value(std::move(dict));
}

MarkedText ContentWithCalls(const ChatMessage& message, std::string_view mark) {
  MarkedText content(message.content, Origin::kRequest);
  if (mark.empty() || message.tool_calls.empty()) return content;
  std::string list;
  for (const ToolCall& call : message.tool_calls) {
    list += Cat(list.empty() ? "[" : ", ", R"({"name": ")", call.name, R"(", "arguments": )",
                IsBlank(call.arguments) ? "{}" : call.arguments, "}");
  }
  content.Append(mark);
  content.Append(list + "]", Origin::kRequest);
  return content;
}

// Templates test whether a message has the keys for reasoning and tools, so a key whose value would
// be empty is left out.
absl::StatusOr<Value> MessageValue(const ChatMessage& message, std::string_view field,
                                   std::string_view mark_of_calls) {
  const auto& [role, content, reasoning, calls, call_id, name] = message;
  if (!IsUtf8(role) || !IsUtf8(content) || !IsUtf8(reasoning) || !IsUtf8(call_id) ||
      !IsUtf8(name)) {
    return InvalidArgument(field, " is not valid UTF-8");
  }
  jinja::Dict dict = {{Value("role"), Value(MarkedText(role, OriginOfRole(role)))},
                      {Value("content"), Value(ContentWithCalls(message, mark_of_calls))}};
  if (!reasoning.empty()) {  // Templates read it under either of two names.
    const Value text = FromRequest(reasoning);
    dict.emplace(dict.begin(), Value("thinking"), text);
    dict.emplace_back(Value("reasoning_content"), text);
  }
  if (!calls.empty()) {
    ASSIGN_OR_RETURN(Value list, ToList(std::span(calls), Cat(field, ".tool_calls"), CallValue));
    dict.emplace_back(Value("tool_calls"), std::move(list));
  }
  if (!call_id.empty()) dict.emplace_back(Value("tool_call_id"), FromRequest(call_id));
  if (!name.empty()) dict.emplace_back(Value("name"), FromRequest(name));
  return Value(std::move(dict));
}

absl::StatusOr<Value> MessagesValue(std::span<const ChatMessage> messages,
                                    std::string_view mark_of_calls) {
  return ToList(messages, "messages", [&](const ChatMessage& message, std::string_view field) {
    return MessageValue(message, field, mark_of_calls);
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<const ChatTemplate>> ChatTemplate::Parse(
    std::string_view source, const std::map<std::string, std::string>& token_names) {
  absl::StatusOr<jinja::Body> body = jinja::Parse(source);
  if (body.ok() && body->empty()) body = jinja::TemplateError("it is empty");
  if (!body.ok()) return body.status();
  std::unique_ptr<ChatTemplate> result(new ChatTemplate);
  result->body_ = *std::move(body);
  result->variables_ = {{"documents", Value(jinja::None())}, {"tools", Value(jinja::None())}};
  for (const auto& [role, name] : token_names) result->variables_[role] = Value(name);
  return result;
}

absl::StatusOr<MarkedText> ChatTemplate::Render(std::span<const ChatMessage> messages,
                                                std::optional<bool> thinking,
                                                std::span<const Tool> tools,
                                                const TemplateExtras& extras) const {
  jinja::Variables variables = extras.variables;
  variables.insert(variables_.begin(), variables_.end());
  variables["add_generation_prompt"] = Value(extras.add_generation_prompt);
  ASSIGN_OR_RETURN(variables["messages"], MessagesValue(messages, extras.mark_of_calls_in_content));
  if (!tools.empty()) {
    ASSIGN_OR_RETURN(variables["tools"], ToList(tools, "tools", ToolValue));
  }
  if (thinking) variables["enable_thinking"] = Value(*thinking);
  absl::StatusOr<MarkedText> text = jinja::Render(body_, std::move(variables));
  if (!text.ok()) return WithContext(text.status(), "the model's chat template");
  return text;
}

absl::Status ChatTemplate::CheckMessages(std::span<const ChatMessage> messages) {
  return MessagesValue(messages, {}).status();
}

}  // namespace reprise
