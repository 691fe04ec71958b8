// OpenAI's /v1/responses: reading the request. The server stores nothing, so each request carries
// its whole conversation.

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/chat/tool_calls/tool_checks.h"
#include "server/dialects/common_fields.h"
#include "server/dialects/endpoints.h"
#include "server/dialects/openai_fields.h"
#include "server/dialects/responses_writer.h"

namespace reprise {
namespace {

// Chat templates know no namespaces, so a function's name has its namespace in front.
std::string FlatName(const std::string& space, const std::string& name) {
  return space.empty() ? name : Cat(space, "__", name);
}

// The items of one turn of the assistant's, its thinking, text and calls, make one message.
ChatMessage& AssistantTurn(std::vector<ChatMessage>& messages) {
  if (messages.empty() || messages.back().role != "assistant") messages.push_back({"assistant"});
  return messages.back();
}

void ReadItem(const Field& item, std::vector<ChatMessage>& messages) {
  const std::string type =
      item["type"].OneOf({"message", "reasoning", "function_call", "function_call_output"});
  if (type == "function_call") {
    AssistantTurn(messages).tool_calls.push_back(
        {.id = item["call_id"].Required().String(),
         .name = FlatName(item["namespace"].String(), item["name"].Required().String()),
         .arguments = ReadArguments(item["arguments"])});
  } else if (type == "function_call_output") {
    messages.push_back({.role = "tool",
                        .content = ReadContent(item["output"]),
                        .tool_call_id = item["call_id"].Required().String()});
  } else if (type == "reasoning") {
    const std::string text =
        ReadContent(item["content"].First() ? item["content"] : item["summary"]);
    if (!text.empty()) AppendLine(AssistantTurn(messages).reasoning, text);
  } else if (std::string role = ReadRole(item); role == "assistant") {
    AppendLine(AssistantTurn(messages).content, ReadContent(item["content"]));
  } else {
    messages.push_back({std::move(role), ReadContent(item["content"].Required())});
  }
}

void ReadConversation(const Field& body, Input& input) {
  if (std::string instructions = body["instructions"].String(); !instructions.empty()) {
    input.messages.push_back({"system", std::move(instructions)});
  }
  const Field items = body["input"].Required();
  if (items.is_string()) return input.messages.push_back({"user", items.String()});
  for (const Field& item : items.Items()) ReadItem(item, input.messages);
  if (input.messages.empty()) items.Refuse("must not be empty");
}

// Adds the functions of a list of tools, which is that of the namespace `space` if there is one.
void ReadTools(const Field& list, const std::string& space, std::vector<Tool>& tools,
               ResponseOptions& options) {
  for (const Field& tool : list.Items(kMaxTools)) {
    if (space.empty() && tool["type"].String() == "namespace") {
      const std::string name = tool["name"].Required().String();
      if (name.empty() || name.size() > kMaxToolNameBytes) {
        return tool["name"].Refuse(Cat("must have 1 to ", kMaxToolNameBytes, " bytes"));
      }
      ReadTools(tool["tools"], name, tools, options);
    }
    if (!IsFunction(tool)) continue;
    Tool& function = tools.emplace_back(ReadFunction(tool, tool["parameters"]));
    if (space.empty()) continue;
    const std::string name = std::exchange(function.name, FlatName(space, function.name));
    options.namespaced[function.name] = {space, name};
  }
}

void ReadLogprobs(const Field& body, Generation& generation) {
  const uint32_t likeliest = body["top_logprobs"].Count().value_or(0);
  const std::vector<std::string> included = body["include"].Strings(kMaxListItems);
  if (likeliest > 0 || std::ranges::count(included, "message.output_text.logprobs") > 0) {
    generation.request.logprobs = likeliest;
    generation.names.Add("logprobs", "top_logprobs");
  }
}

// A response repeats the request's settings, with defaults filled in.
JsonList RepeatSettings(const Field& body, const Request& request, const ServedModel& model) {
  const auto given_or = [](const Field& field, const JsonText& fallback) {
    return field ? field.AsJson() : fallback;
  };
  JsonList tools;
  for (const Tool& tool : request.input.tools) {
    tools.Add(Object(
        {{"type", "function"},
         {"name", tool.name},
         {"description", tool.description},
         {"parameters", tool.parameters.empty() ? nullptr : JsonText::Verbatim(tool.parameters)},
         {"strict", tool.strict}}));
  }
  const EngineInfo& info = model.engine()->info();
  const std::string fingerprint = model.FingerprintFor(body["model"].String());
  const Field reasoning = body["reasoning"];
  JsonList settings;
  for (const JsonMember& member : std::initializer_list<JsonMember>{
           {"model", model.NameFor(body["model"].String())},
           {"system_fingerprint", OnlyIf(!fingerprint.empty(), fingerprint)},
           {"instructions", body["instructions"].AsJson()},
           {"tools", tools.AsArray()},
           {"tool_choice", given_or(body["tool_choice"], "auto")},
           {"parallel_tool_calls", given_or(body["parallel_tool_calls"], true)},
           {"text",
            Object({{"format", given_or(body["text"]["format"], Object({{"type", "text"}}))}})},
           {"reasoning", Object({{"effort", reasoning["effort"].AsJson()}, {"summary", nullptr}})},
           {"temperature", given_or(body["temperature"], info.defaults.temperature)},
           {"top_p", given_or(body["top_p"], info.defaults.top_p)},
           {"presence_penalty", given_or(body["presence_penalty"], info.defaults.presence_penalty)},
           {"frequency_penalty",
            given_or(body["frequency_penalty"], info.defaults.frequency_penalty)},
           {"top_logprobs", request.logprobs.value_or(0)},
           {"max_output_tokens", request.max_tokens},
           {"max_tool_calls", nullptr},
           {"metadata", given_or(body["metadata"], Object({}))},
           {"prompt_cache_key", body["prompt_cache_key"].AsJson()},
           {"safety_identifier", body["safety_identifier"].AsJson()},
           {"previous_response_id", nullptr},
           {"service_tier", "default"},
           {"truncation", "disabled"},
           {"background", false},
           {"store", false}}) {
    settings.Add(member);
  }
  return settings;
}

}  // namespace

Generation ReadResponses(const Field& body, const ServedModel& model) {
  for (const char* name : {"previous_response_id", "conversation"}) {
    if (body[name])
      body[name].Refuse(
          "cannot be used, because this server stores nothing; send the whole conversation in "
          "input");
  }
  Generation generation = ReadCommonFields(body);
  Input& input = generation.request.input;
  ResponseOptions options = {.stream = generation.stream};
  ReadConversation(body, input);
  generation.names.AddLoosely("messages", "input");
  input.chat.continue_final_message = body["continue_final_message"].Bool().value_or(false);
  ReadTools(body["tools"], "", input.tools, options);
  ReadToolChoice(body, generation);
  ReadMaxTokens(body["max_output_tokens"], generation);
  ReadStop(body["stop"], generation);
  ReadLogprobs(body, generation);

  const Field text = body["text"];
  ReadFormat(text["format"], text["format"], generation);
  text["verbosity"].RequireDefault(R"("medium")");
  text.RefuseUnread();
  // The thinking comes whole, so there is no summary of it.
  const Field reasoning = body["reasoning"];
  ReadTemplateOptions(body, reasoning["effort"], input);
  reasoning.Ignore({"summary", "generate_summary"});
  reasoning["context"].RequireDefault(R"("auto")");
  reasoning["mode"].RequireDefault(R"("standard")");
  reasoning.RefuseUnread();

  // A conversation that does not fit is refused, whatever `truncation` says. `max_tool_calls`
  // counts only the calls of hosted tools.
  body.Ignore({"truncation", "max_tool_calls"});
  body["background"].RequireDefault("false");
  options.settings = RepeatSettings(body, generation.request, model);
  generation.writer = NewResponsesWriter(std::move(options));
  return generation;
}

}  // namespace reprise
