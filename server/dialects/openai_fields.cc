#include "server/dialects/openai_fields.h"

#include <algorithm>

#include "engine/base/utf8.h"
#include "engine/chat/tool_calls/tool_checks.h"
#include "server/dialects/common_fields.h"

namespace reprise {
namespace {

ToolCall ReadCall(const Field& call) {
  call["type"].OneOf({"function"});
  const Field function = call["function"].Required();
  return {.id = call["id"].String(),
          .name = function["name"].Required().String(),
          .arguments = ReadArguments(function["arguments"])};
}

ChatMessage ReadMessage(const Field& from) {
  ChatMessage message = {.role = ReadRole(from),
                         .content = ReadContent(from["content"].Or(from["refusal"])),
                         .reasoning = from["reasoning"].Or(from["reasoning_content"]).String(),
                         .tool_call_id = from["tool_call_id"].String(),
                         .name = from["name"].String()};
  for (const Field& call : from["tool_calls"].Items(kMaxToolCalls)) {
    message.tool_calls.push_back(ReadCall(call));
  }
  from["audio"].RequireDefault("null");
  from["function_call"].RequireDefault("null");
  return message;
}

JsonText TokenJson(const ScoredToken& token, const JsonText& likeliest) {
  JsonList bytes;
  for (const char byte : token.bytes) bytes.Add(static_cast<unsigned char>(byte));
  return Object({{"token", token.bytes},
                 {"logprob", LogprobJson(token.logprob)},
                 {"bytes", bytes.AsArray()},
                 {"top_logprobs", likeliest}});
}

}  // namespace

void ReadChatInput(const Field& body, Input& input) {
  const Field messages = body["messages"].Required();
  for (const Field& message : messages.Items(kMaxMessages)) {
    input.messages.push_back(ReadMessage(message));
  }
  if (input.messages.empty()) messages.Refuse("must not be empty");
  for (const Field& tool : body["tools"].Items(kMaxTools)) {
    if (!IsFunction(tool)) continue;
    const Field function = tool["function"].Required();
    input.tools.push_back(ReadFunction(function, function["parameters"]));
  }
  ReadTemplateOptions(body, body["reasoning_effort"].Or(body["reasoning"]["effort"]), input);
  body["reasoning"].Ignore({"summary"});
  body["reasoning"].RefuseUnread();
  input.chat.continue_final_message = body["continue_final_message"].Bool().value_or(false);
  body["add_generation_prompt"].RequireDefault(input.chat.continue_final_message ? "false"
                                                                                 : "true");
}

std::string ReadRole(const Field& message) {
  std::string role =
      message["role"].Required().OneOf({"system", "developer", "user", "assistant", "tool"});
  return role == "developer" ? "system" : role;
}

std::string ReadArguments(const Field& arguments) {
  if (arguments.is_object()) return arguments.ObjectText();
  std::string text = arguments.String();
  if (IsBlank(text) || text == "null") return "";
  if (RequestJson::Parse(text).ok()) return text;
  return Object({{"unfinished", text}}).text();
}

bool IsFunction(const Field& tool) {
  const std::string type = tool["type"].Required().String();
  if (type == "custom") tool.Refuse("is a custom tool, and this server calls only functions");
  return type == "function";
}

void ReadToolChoice(const Field& body, Generation& generation) {
  Request& request = generation.request;
  request.single_tool_call =
      body["parallel_tool_calls"].Bool() == false && !request.input.tools.empty();
  const Field choice = body["tool_choice"];
  if (choice.is_object()) {
    choice["type"].Required().OneOf({"function"});
    const Field name = choice["function"].Or(choice)["name"].Required();
    request.tool_choice = ToolChoice::kRequired;
    request.tool_name = name.String();
    generation.names.Add("tool_name", name.Path());
    return;
  }
  const std::string mode = choice.OneOf({"auto", "none", "required"});
  if (mode == "none") request.tool_choice = ToolChoice::kNone;
  if (mode == "required") request.tool_choice = ToolChoice::kRequired;
}

void ReadFormat(const Field& format, const Field& details, Generation& generation) {
  if (!format) return;
  const std::string type = format["type"].Required().OneOf({"text", "json_object", "json_schema"});
  if (type == "json_schema") ReadSchema(details.Required()["schema"].Required(), generation);
  if (type != "json_object") return;
  ReadSchema(format["schema"], generation);  // As llama-server allows.
  RequireJsonObject(generation.request);
}

JsonText LogprobJson(float logprob) { return std::max<double>(-9999, logprob); }

JsonText ScoresJson(const TokenScores& scores) {
  JsonList likeliest;
  for (const ScoredToken& token : scores.top) likeliest.Add(TokenJson(token, JsonText::Omitted()));
  return TokenJson(scores.chosen, likeliest.AsArray());
}

}  // namespace reprise
