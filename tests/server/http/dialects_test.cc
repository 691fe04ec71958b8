// What each dialect makes of a request, and of events that the tests write by hand. The real SDKs
// judge the responses of a real server in tests/clients.

#include "engine/base/status.h"
#include "gmock/gmock.h"
#include "server/dialects/endpoints.h"
#include "tests/server/stepped_http_server.h"
#include "tests/support/process.h"

namespace reprise {
namespace {

using testing::ElementsAre;

constexpr char kChat[] = "/v1/chat/completions";
constexpr char kCompletions[] = "/v1/completions";
constexpr char kResponses[] = "/v1/responses";
constexpr char kMessages[] = "/v1/messages";
constexpr char kHi[] = R"("messages": [{"role": "user", "content": "Hi"}])";

// Each message as "role|content|reasoning|tool_call_id", followed by its calls.
std::vector<std::string> Summary(const Input& input) {
  std::vector<std::string> lines;
  for (const ChatMessage& message : input.messages) {
    std::string& line = lines.emplace_back(
        Cat(message.role, "|", message.content, "|", message.reasoning, "|", message.tool_call_id));
    for (const ToolCall& call : message.tool_calls)
      line += Cat(call.id, ":", call.name, call.arguments);
  }
  return lines;
}

class Dialects : public testing::Test {
 protected:
  Generation Read(const char* path, const std::string& members) const {
    return ReadGeneration(*FindEndpoint(path), "{" + members + "}", server_.model).value();
  }

  // The response to a request whose prompt has ten tokens, if the engine sends `events`.
  HttpReply Write(const char* path, const std::string& members,
                  const std::vector<Event>& events) const {
    const Generation generation = Read(path, members);
    const std::vector<TokenizedRequest> prompts = {{.prompt = {.tokens = std::vector(10, 1)}}};
    EXPECT_TRUE(generation.writer->Begin(prompts).ok());
    HttpReply reply;
    for (const Event& event : events) reply.body += generation.writer->Add(event);
    return reply;
  }

  SteppedHttpServer server_;
};

TEST_F(Dialects, ThreeDialectsGiveOneConversation) {
  const std::vector<Generation> readings = [&] {
    std::vector<Generation> all;
    all.push_back(Read(kChat, R"("messages": [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"role": "assistant", "content": null, "reasoning_content": "hm", "refusal": null, "tool_calls": [
          {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{\"z\":1.50}"}}]},
        {"role": "tool", "tool_call_id": "c", "content": "7"},
        {"role": "user", "content": "So?"}, {"role": "system", "content": "Late."}],
      "tools": [{"type": "web_search"}, {"type": "function", "function": {"name": "f", "strict": true,
        "parameters": {"properties": {"z": {"multipleOf": 0.10}, "a": {}}}}}],
      "tool_choice": {"type": "function", "function": {"name": "f"}}, "parallel_tool_calls": false,
      "reasoning_effort": "low", "max_completion_tokens": 5, "user": "u", "store": true)"));
    all.push_back(Read(kResponses, R"("instructions": "Be brief.", "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "a"}, {"type": "input_text", "text": "b"}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}]},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{\"z\":1.50}"},
        {"type": "function_call_output", "call_id": "c", "output": "7"},
        {"type": "message", "role": "user", "content": "So?"}, {"role": "developer", "content": "Late."}],
      "tools": [{"type": "web_search"}, {"type": "function", "name": "f", "strict": true,
        "parameters": {"properties": {"z": {"multipleOf": 0.10}, "a": {}}}}],
      "tool_choice": {"type": "function", "name": "f"}, "parallel_tool_calls": false,
      "reasoning": {"effort": "low", "summary": "auto"}, "max_output_tokens": 5,
      "include": ["reasoning.encrypted_content"], "prompt_cache_key": "k")"));
    all.push_back(Read(
        kMessages, R"("system": [{"type": "text", "text": "x-anthropic-billing-header: cch=1f3;"},
        {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}], "messages": [
        {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm", "signature": "s"},
          {"type": "tool_use", "id": "c", "name": "f", "input": {"z": 1.50}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "7"}]},
          {"type": "text", "text": "So?"}]}, {"role": "system", "content": "Late."}],
      "tools": [{"type": "web_search_20250305", "name": "web_search"}, {"name": "f", "strict": true,
        "input_schema": {"properties": {"z": {"multipleOf": 0.10}, "a": {}}}}],
      "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": true},
      "thinking": {"type": "enabled", "budget_tokens": 1024}, "output_config": {"effort": "low"}, "max_tokens": 5,
      "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}, "metadata": {"user_id": "u"})"));
    return all;
  }();
  for (const Generation& generation : readings) {
    const Request& request = generation.request;
    EXPECT_THAT(Summary(request.input),
                ElementsAre("system|Be brief.||", "user|a\nb||", R"(assistant||hm|c:f{"z":1.50})",
                            "tool|7||c", "user|So?||", "system|Late.||"));
    ASSERT_EQ(request.input.tools.size(), 1);
    EXPECT_EQ(request.input.tools[0].parameters,
              R"({"properties":{"z":{"multipleOf":0.10},"a":{}}})");
    EXPECT_TRUE(request.input.tools[0].strict && request.single_tool_call &&
                request.input.thinking == true);
    EXPECT_EQ(request.tool_choice, ToolChoice::kRequired);
    EXPECT_EQ(request.tool_name, "f");
    EXPECT_EQ(request.input.chat.reasoning_effort, "low");
    EXPECT_EQ(request.max_tokens, 5);
  }
}

TEST_F(Dialects, TheFieldsOfVllmAreRead) {
  const Request request =
      Read(kChat,
           Cat(kHi, R"(, "top_k": -1, "min_p": 0.25, "repetition_penalty": 1.5, "ignore_eos": true,
      "seed": 18446744073709551615, "logit_bias": {"7": -100}, "stop": "x", "stop_token_ids": [3], "n": 2.0, "max_tokens": -1,
      "reasoning_effort": "high", "chat_template_kwargs": {"enable_thinking": false}, "structured_outputs": {"choice": ["a", "b"]},
      "best_of": 1, "length_penalty": 1.0, "never_heard_of": null)"))
          .request;
  EXPECT_EQ(request.sampling.top_k, 0);
  EXPECT_EQ(request.sampling.min_p, 0.25F);
  EXPECT_EQ(request.sampling.repetition_penalty, 1.5F);
  EXPECT_EQ(request.seed, UINT64_MAX);
  EXPECT_EQ(request.logit_bias.at(7), -100);
  EXPECT_THAT(request.stop, ElementsAre("x"));
  EXPECT_THAT(request.stop_token_ids, ElementsAre(3));
  EXPECT_THAT(request.choices, ElementsAre("a", "b"));
  EXPECT_EQ(request.n, 2);
  EXPECT_EQ(request.input.thinking, false);
  EXPECT_TRUE(request.ignore_eos && !request.max_tokens && !request.sampling.temperature);
  EXPECT_EQ(Read(kCompletions, R"("prompt": "a", "guided_regex": "b+")").request.regex, "b+");
}

TEST_F(Dialects, ASchemaIsNeverDroppedForAnother) {
  const std::string guided = Cat(kHi, R"(, "guided_json": {"required": ["a"]}, )");
  EXPECT_EQ(
      Read(kChat, guided + R"("response_format": {"type": "json_object"})").request.json_schema,
      R"({"required":["a"]})");
  EXPECT_EQ(
      server_.Exchange(PostText(kChat, "{" + guided + R"("json_schema": {"required": ["b"]}})"))
          .status,
      400);
}

TEST_F(Dialects, ACallThatWasCutOffAndAFailedResultCanBeSentBack) {
  EXPECT_THAT(
      Summary(
          Read(
              kResponses,
              R"("input": [{"type": "function_call", "call_id": "c", "name": "f", "arguments": "{\"a"}])")
              .request.input),
      ElementsAre(R"(assistant|||c:f{"unfinished":"{\"a"})"));
  EXPECT_THAT(Summary(Read(kMessages, R"("max_tokens": 1, "messages": [{"role": "user", "content": [
      {"type": "tool_result", "tool_use_id": "c", "is_error": true}]}])")
                          .request.input),
              ElementsAre("tool|Error: ||c"));
}

TEST_F(Dialects, AnAssistantsLastMessageBeginsTheAnswerForAnthropic) {
  const auto input = [&](const char* text) {
    return Read(
               kMessages,
               Cat(R"("max_tokens": 1, "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": ")",
                   text, "\"}]"))
        .request.input;
  };
  EXPECT_TRUE(input("Well").chat.continue_final_message);
  EXPECT_EQ(input("Well").thinking, false);
  EXPECT_THAT(Summary(input("")), ElementsAre("user|Hi||"));
}

TEST_F(Dialects, ARefusalNamesItsFieldAsTheClientWroteIt) {
  const std::vector<std::array<std::string, 4>> cases = {
      {kChat, Cat(kHi, R"(, "audio": {})"), "audio", "not supported"},
      {kChat, Cat(kHi, R"(, "min_tokens": 5)"), "min_tokens", "set it to 0"},
      {kChat, Cat(kHi, R"(, "temperature": "hot")"), "temperature",
       "must be a number, and is a string"},
      {kChat, Cat(kHi, R"(, "temperature": 1e39)"), "temperature", "too large"},
      {kChat, Cat(kHi, R"(, "top_p": 2)"), "top_p", "top_p"},
      {kChat, Cat(kHi, R"(, "n": 1.5)"), "n", "whole number"},
      {kChat, Cat(kHi, R"(, "n": 4000000000)"), "n", "limit is 256"},
      {kChat, Cat(kHi, R"(, "max_completion_tokens": 0)"), "max_completion_tokens",
       "max_completion_tokens"},
      {kChat, Cat(kHi, R"(, "logprobs": true, "top_logprobs": 21)"), "top_logprobs", "limit is 20"},
      {kChat, Cat(kHi, R"(, "logit_bias": {"a": 1})"), "logit_bias", "token ids"},
      {kChat, Cat(kHi, R"(, "structured_outputs": {"grammar": "root"})"),
       "structured_outputs.grammar", "not supported"},
      {kChat,
       Cat(kHi,
           R"(, "response_format": {"type": "json_schema", "json_schema": {"schema": {"$ref": "x"}}})"),
       "response_format.json_schema.schema", "$ref"},
      {kChat, Cat(kHi, R"(, "tools": [{"type": "custom"}])"), "tools[0]", "custom"},
      {kChat, R"("messages": [])", "messages", "empty"},
      {kChat, R"("messages": [{"content": "Hi"}])", "messages[0].role", "required"},
      {kChat, R"("messages": [{"role": "user", "content": ["a", {"type": "image_url"}]}])",
       "messages[0].content[1]", "no images"},
      {kCompletions, R"("prompt": [[1], [1, -2]])", "prompt[1][1]", "from 0"},
      {kCompletions, R"("prompt": [1, 99999])", "prompt[1]", "vocab_size"},
      {kCompletions, R"("prompt": ["a", ""])", "prompt[1]", "empty"},
      {kCompletions, R"("prompt": "a", "suffix": "b")", "suffix", "not supported"},
      {kResponses, R"("input": "Hi", "previous_response_id": "r")", "previous_response_id",
       "stores nothing"},
      {kResponses, R"("input": [{"type": "item_reference"}])", "input[0].type", "item_reference"},
      {kResponses, R"("input": "Hi", "text": {"verbosity": "low"})", "text.verbosity",
       "not supported"},
      {kResponses, R"("input": [{"role": "assistant", "content": "a"}])", "input", "must not end"},
      {"/detokenize", R"("tokens": [99999])", "tokens[0]", "vocab_size"},
  };
  for (const auto& [path, members, field, cause] : cases) {
    const HttpReply reply = server_.Exchange(PostText(path, "{" + members + "}"));
    ASSERT_EQ(reply.status, 400) << members;
    EXPECT_EQ(reply.json()["error"]["param"], field);
    EXPECT_TRUE(Has(reply.json()["error"]["message"].get<std::string>(), cause));
  }
}

TEST_F(Dialects, ABodyThatIsNoRequestGetsItsCause) {
  std::string zeros = R"({"prompt": [0)";
  for (int i = 0; i < 4'190'000; ++i) zeros += ",0";
  for (const auto& [body, cause] :
       std::vector<std::pair<std::string, std::string>>{{"", "not valid JSON"},
                                                        {"[]", "must be a JSON object"},
                                                        {"{\"prompt\": \"\xFF\"}", "UTF-8"},
                                                        {R"({"prompt": "\ud800"})", "surrogate"},
                                                        {std::string(100'000, '['), "160 levels"},
                                                        {zeros + "]}", "context"}}) {
    const HttpReply reply = server_.Exchange(PostText(kCompletions, body));
    EXPECT_EQ(reply.status, 400);
    EXPECT_TRUE(Has(reply.json()["error"]["message"].get<std::string>(), cause));
  }
}

// Thinking, text, a whole call, more text, and a call that max_tokens cuts off.
const std::vector<Event> kMixedAnswer = {
    {.reasoning = "hm", .token_ids = {1}},
    {.text = "a\"", .token_ids = {2}},
    {.token_ids = {3}, .call_pieces = {{"c1", "f", R"({"x")"}}},
    {.text = "b",
     .token_ids = {4},
     .call_pieces = {{.arguments = ":1}"}},
     .tool_calls = {{"c1", "f", R"({"x":1})"}}},
    {.token_ids = {5},
     .call_pieces = {{"c2", "g", "{"}},
     .end = Finish{.reason = FinishReason::kMaxTokens,
                   .prompt_tokens = 10,
                   .cached_tokens = 8,
                   .output_tokens = 5,
                   .reasoning_tokens = 1}}};

TEST_F(Dialects, AChatShowsACutOffCallOnlyInAStream) {
  const Json whole = Write(kChat, kHi, kMixedAnswer).json();
  EXPECT_EQ(whole["choices"][0]["message"],
            Json::parse(R"({"role": "assistant", "content": "a\"b", "refusal": null,
      "reasoning": "hm", "reasoning_content": "hm",
      "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{\"x\":1}"}}]})"));
  EXPECT_EQ(whole["usage"],
            Json::parse(R"({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15,
      "prompt_tokens_details": {"cached_tokens": 8}, "completion_tokens_details": {"reasoning_tokens": 1}})"));

  std::vector<Json> chunks =
      Write(kChat, Cat(kHi, R"(, "stream": true, "stream_options": {"include_usage": true})"),
            kMixedAnswer)
          .Events();
  EXPECT_EQ(chunks.back()["choices"], Json::array());
  EXPECT_EQ(chunks.back()["usage"], whole["usage"]);
  chunks.pop_back();
  EXPECT_EQ(chunks.back()["choices"][0]["finish_reason"], "length");
  Json deltas;
  for (Json& chunk : chunks) deltas.push_back(chunk["choices"][0]["delta"]);
  EXPECT_EQ(
      deltas,
      Json::parse(
          R"([{"role": "assistant", "reasoning": "hm", "reasoning_content": "hm"}, {"content": "a\""},
      {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "f", "arguments": "{\"x\""}}]},
      {"content": "b", "tool_calls": [{"index": 0, "function": {"arguments": ":1}"}}]},
      {"tool_calls": [{"index": 1, "id": "c2", "type": "function", "function": {"name": "g", "arguments": "{"}}]}])"));
}

TEST_F(Dialects, BlocksKeepTheOrderInWhichTheyWereWritten) {
  const auto column = [](const Json& list, const char* key) {
    std::vector<std::string> values;
    for (const Json& item : list) values.push_back(item.at(key));
    return values;
  };
  const Json message = Write(kMessages, Cat(kHi, R"(, "max_tokens": 5)"), kMixedAnswer).json();
  EXPECT_THAT(column(message["content"], "type"),
              ElementsAre("thinking", "text", "tool_use", "text"));
  EXPECT_EQ(message["content"][2]["input"], Json({{"x", 1}}));
  EXPECT_EQ(message["stop_reason"], "max_tokens");
  EXPECT_EQ(message["usage"]["input_tokens"], 2);
  EXPECT_EQ(message["usage"]["cache_read_input_tokens"], 8);

  const std::vector<Json> events =
      Write(kResponses, R"("input": "Hi", "stream": true)", kMixedAnswer).Events();
  Json done;
  for (size_t i = 0; i < events.size(); ++i) {
    EXPECT_EQ(events[i]["sequence_number"], i);
    if (events[i]["type"] == "response.output_item.done") done.push_back(events[i]["item"]);
  }
  EXPECT_THAT(column(done, "type"),
              ElementsAre("reasoning", "message", "function_call", "message", "function_call"));
  EXPECT_THAT(column(done, "status"),
              ElementsAre("completed", "completed", "completed", "completed", "incomplete"));
  EXPECT_EQ(events.back()["type"], "response.incomplete");
  EXPECT_EQ(events.back()["response"]["output"], done);
  EXPECT_EQ(Write(kResponses, R"("input": "Hi")", kMixedAnswer).json()["output"].size(), 4);
}

TEST_F(Dialects, AFunctionInANamespaceKeepsItOnTheWayBack) {
  const std::string members =
      R"("input": [{"type": "function_call", "call_id": "c", "namespace": "crm", "name": "find"}],
      "tools": [{"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "find"}]}])";
  const Input input = Read(kResponses, members).request.input;
  EXPECT_EQ(input.tools.at(0).name, "crm__find");
  EXPECT_EQ(input.messages.at(0).tool_calls.at(0).name, "crm__find");
  const Json item = Write(kResponses, members,
                          {{.call_pieces = {{"d", "crm__find", "{}"}},
                            .tool_calls = {{"d", "crm__find", "{}"}},
                            .end = Finish()}})
                        .json()["output"][0];
  EXPECT_EQ(item["namespace"], "crm");
  EXPECT_EQ(item["name"], "find");
}

TEST_F(Dialects, TokensThatAreNoCharactersAndImpossibleScoresStayValidJson) {
  const std::vector<Event> events = {
      {.text = std::string("\0\t\\", 3),
       .token_ids = {1},
       .logprobs = {{{1, -0.5F, "\xC3"}, {{2, -0.25F, "\xE2"}, {3, -INFINITY, "é"}}}},
       .end = Finish()}};
  const Json choice =
      Write(kCompletions, R"("prompt": "a", "logprobs": 2)", events).json()["choices"][0];
  EXPECT_EQ(choice["text"], std::string("\0\t\\", 3));
  EXPECT_EQ(choice["logprobs"]["top_logprobs"][0],
            Json({{"bytes:\\xc3", -0.5}, {"bytes:\\xe2", -0.25}, {"é", -9999}}));
  const Json scores = Write(kChat, Cat(kHi, R"(, "logprobs": true)"), events)
                          .json()["choices"][0]["logprobs"]["content"][0];
  EXPECT_EQ(scores["token"], "\uFFFD");
  EXPECT_EQ(scores["bytes"], Json({0xC3}));
}

}  // namespace
}  // namespace reprise
