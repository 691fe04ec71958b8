// JSON Schemas, tools, logit biases and prompt log-probabilities, through a real server.

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "engine/base/status.h"
#include "tests/server/client.h"

namespace reprise {
namespace {

constexpr char kQuestion[] = "messages {role: 'user' content: 'Hi'} ";
constexpr char kTools[] = R"(
    tools {name: 'stop'}
    tools {name: 'turn' description: 'Turns.' parameters: '{"type": "object", "required": ["to"], '
           '"properties": {"to": {"enum": ["left"]}}, "additionalProperties": false}'} )";

Files ModelWithToolTemplate() {
  Files files = TinyModelFiles();
  files["chat_template.jinja"] =
      "{% for tool in tools or [] %}[{{ tool.function.name }}]{% endfor %}"
      "{% for message in messages %}{{ message.tool_call_id }}{{ message.content }}"
      "{% for call in message.tool_calls or [] %}"
      "<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}{% endfor %}>";
  return files;
}

std::string WithoutSpace(std::string text) {
  std::erase_if(text, absl::ascii_isspace);
  return text;
}

std::string SchemaField(const std::string& schema) {
  return Cat("json_schema: '", absl::CEscape(schema), "' ");
}

std::string Repeat(const std::string& piece, int count) {
  std::string text;
  while (count-- > 0) text += piece;
  return text;
}

class RequestFeaturesTest : public testing::Test, protected TinyServer {
 protected:
  RequestFeaturesTest() : TinyServer({}, {}, ModelWithToolTemplate()) {}

  // The prompt that the chat template renders for a request. Each token of the tiny model is a
  // byte.
  std::string Rendered(const std::string& request) {
    v1::TokenizeResponse response;
    const CallEnd ending = client().Tokenize(Parse<v1::TokenizeRequest>(request), response);
    EXPECT_TRUE(ending.status.ok()) << ending.status.error_message();
    return {response.token_ids().begin(), response.token_ids().end()};
  }
};

TEST_F(RequestFeaturesTest, ABiasForcesOrBansAToken) {
  const std::string start =
      "prompt: 'Hi' max_tokens: 4 logprobs: 0 logit_bias {key: 65 value: 100} ";
  const v1::GenerateResponse forced = client().Generate(start).whole;
  EXPECT_EQ(forced.text(), "AAAA");
  EXPECT_LT(forced.logprobs(0).logprob(), -1) << "scores come before the bias";

  const std::string greedy = "prompt: 'Hi' max_tokens: 1 temperature: 0 logprobs: 2 ";
  const v1::TokenLogprob unbiased = client().Generate(greedy).whole.logprobs(0);
  EXPECT_EQ(client()
                .Generate(Cat(greedy, "logit_bias {key: ", unbiased.token_id(), " value: -100}"))
                .whole.token_ids(0),
            unbiased.top(1).token_id());
}

TEST_F(RequestFeaturesTest, APromptScoresAsItDidWhenItWasGenerated) {
  constexpr int kTokens = 70;
  const v1::GenerateResponse generated =
      client().Generate(Cat(kEndless, " logprobs: 3 temperature: 2 max_tokens: ", kTokens)).whole;
  ASSERT_EQ(generated.logprobs_size(), kTokens);
  v1::GenerateRequest request = Parse("prompt_token_ids: [72, 105] max_tokens: 0");
  request.mutable_prompt_token_ids()->MergeFrom(generated.token_ids());
  request.mutable_prompt_logprobs()->set_top(3);
  // The prefix cache has the whole pages of this prompt by now.
  for (const int start : {2, 40}) {
    request.mutable_prompt_logprobs()->set_start(start);
    const Reply reply = client().Generate(request);
    ASSERT_EQ(reply.whole.prompt_logprobs_size(), 2 + kTokens - start)
        << reply.status.error_message();
    for (int i = 0; i < reply.whole.prompt_logprobs_size(); ++i) {
      EXPECT_EQ(reply.whole.prompt_logprobs(i).SerializeAsString(),
                generated.logprobs(start - 2 + i).SerializeAsString());
    }
    EXPECT_EQ(reply.whole.token_ids_size(), 0);
    EXPECT_EQ(reply.whole.finish().cached_tokens(), start == 2 ? 0 : 32);
  }
}

TEST_F(RequestFeaturesTest, ASlowReaderGetsEveryScoreOfALongPromptBeforeTheAnswer) {
  constexpr int kTokens = 9000;  // At 280 bytes each, they fill more than two messages.
  const std::string prompt = Repeat("abcdefghi", kTokens / 9);
  auto stream =
      client().Start(Parse(Cat("prompt: '", prompt, "' max_tokens: 1 prompt_logprobs {top: 20}")));
  ASSERT_TRUE(AwaitMetric("step_tokens_sum", 2000));
  std::string scored;
  int tokens = 0;
  size_t longest = 0;
  while (const auto response = stream.Next()) {
    EXPECT_TRUE(tokens == 0 || response->prompt_logprobs().empty());
    for (const v1::TokenLogprob& score : response->prompt_logprobs()) scored += score.token();
    tokens += response->token_ids_size();
    longest = std::max(longest, response->ByteSizeLong());
  }
  EXPECT_TRUE(stream.reader->Finish().ok());
  EXPECT_TRUE(scored == prompt.substr(1));
  EXPECT_EQ(tokens, 1);
  EXPECT_LE(longest, 1 << 20);
  ExpectIdleAfter("OK", 1);
}

TEST_F(RequestFeaturesTest, ConstrainedAndUnconstrainedRequestsShareStepsAndKeepTheirAnswers) {
  const std::string settings = "temperature: 1.5 top_k: 0 seed: 3 logprobs: 1 ";
  const std::vector<std::string> requests = {
      Cat(kEndless, " max_tokens: 300 ", settings),
      Cat(kQuestion, settings, SchemaField(R"({"const": {"a": [1, true]}})")),
      Cat(kQuestion, settings, SchemaField(R"({"type": "string", "pattern": "^[x-z]{40}$"})"))};
  std::vector<ResponseStream<v1::GenerateResponse>> streams;
  streams.reserve(requests.size());
  for (const std::string& request : requests) streams.push_back(client().Start(Parse(request)));
  std::vector<Reply> replies;
  replies.reserve(requests.size());
  for (auto& stream : streams) replies.push_back(ReadToEnd(std::move(stream)));
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(replies[i].Answer(), client().Generate(requests[i]).Answer()) << requests[i];
  }
  EXPECT_EQ(WithoutSpace(replies[1].whole.text()), R"({"a":[1,true]})");
  EXPECT_EQ(replies[2].whole.finish().reason(), v1::FINISH_REASON_EOS);
  EXPECT_EQ(Scrape().at("graph_recordings_total{graph=\"layer\"}"), 1);
}

TEST_F(RequestFeaturesTest, ABadSchemaIsRefusedWithItsPathAndTheLimit) {
  const std::vector<std::pair<std::string, std::string>> bad = {
      {R"({"properties": {"a": {"type": }}})", "#/properties/a: not valid JSON"},
      {R"({"properties": {"a": {"type": "text"}}})", "#/properties/a/type"},
      {R"({"properties": {"a": {"extends": {}}}})", "#/properties/a/extends"},
      {R"({"$ref": "#/$defs/absent"})", "#/$ref"},
      {Repeat(R"({"items":)", 20'000) + "{}" + Repeat("}", 20'000),
       "nested deeper than the limit of 128"},
      {R"({"title": ")" + std::string(4 << 20, 'x') + R"("})", "the limit is 262144"}};
  for (const auto& [schema, cause] : bad) {
    v1::GenerateRequest request = Parse(kQuestion);
    request.set_json_schema(schema);
    const Reply reply = client().Generate(request);
    EXPECT_TRUE(reply.Is(Code::INVALID_ARGUMENT, "BAD_REQUEST", cause));
    EXPECT_TRUE(reply.sizes.empty());

    request = Parse(Cat(kQuestion, kTools));
    request.mutable_tools(1)->set_parameters(schema);
    request.mutable_tools(1)->set_strict(true);
    EXPECT_TRUE(client().Generate(request).Is(Code::INVALID_ARGUMENT, "BAD_REQUEST",
                                              "tools[1].parameters"));
  }
  ExpectIdleAfter("INVALID_ARGUMENT", 2 * std::ssize(bad));
  ExpectStillAnswers();
}

TEST_F(RequestFeaturesTest, ACallNamesWhatWasNotEnforcedUnlessItsToolIsStrict) {
  const std::string request =
      Cat(kQuestion,
          "tool_choice: TOOL_CHOICE_REQUIRED tool_name: 'f' logit_bias {key: 256 value: 100} ",
          R"(tools {name: 'f' parameters: '{"additionalProperties": false, "required": null}')");
  const Reply reply = client().Generate(request + "}");
  ASSERT_EQ(reply.whole.tool_calls_size(), 1) << reply.status.error_message();
  const v1::ToolCall& call = reply.whole.tool_calls(0);
  EXPECT_EQ(WithoutSpace(call.arguments()), "{}");
  ASSERT_EQ(call.unchecked_size(), 1);
  EXPECT_EQ(call.unchecked(0), "#/required");
  const Reply strict = client().Generate(request + " strict: true}");
  EXPECT_EQ(strict.status.error_code(), grpc::StatusCode::INVALID_ARGUMENT);
}

TEST_F(RequestFeaturesTest, AToolIsCalledAndItsResultComesBack) {
  const std::string finished = "requests_finished_total{reason=\"tool_calls\"}";
  EXPECT_EQ(Scrape().at(finished), 0);
  const std::string request = Cat(kQuestion, kTools, "tool_choice: TOOL_CHOICE_REQUIRED ",
                                  "tool_name: 'turn' seed: 1 logit_bias {key: 256 value: 100}");
  const Reply reply = client().Generate(request);
  ASSERT_EQ(reply.whole.tool_calls_size(), 1) << reply.status.error_message();
  const v1::ToolCall& call = reply.whole.tool_calls(0);
  EXPECT_EQ(call.name(), "turn");
  EXPECT_EQ(WithoutSpace(call.arguments()), R"({"to":"left"})");
  EXPECT_EQ(reply.whole.text(), "");
  EXPECT_EQ(reply.whole.finish().reason(), v1::FINISH_REASON_TOOL_CALLS);
  EXPECT_TRUE(AwaitMetric(finished, 1));
  EXPECT_EQ(client().Generate(request).Answer(), reply.Answer()) << "the id is the same again";

  const std::string chat =
      Cat(kQuestion, kTools, "messages {role: 'assistant' tool_calls {", call.DebugString(), "}} ",
          "messages {role: 'tool' content: '=done' tool_call_id: '", call.id(), "'} ");
  const std::string expected =
      Cat(R"([stop][turn]Hi<tool_call>{"name": "turn", "arguments": {"to": "left"}}</tool_call>)",
          call.id(), "=done>");
  EXPECT_EQ(Rendered(chat), expected);
  const Reply answer = client().Generate(chat + "tool_choice: TOOL_CHOICE_NONE max_tokens: 5");
  EXPECT_EQ(answer.whole.finish().prompt_tokens(), expected.size());
  EXPECT_EQ(answer.whole.tool_calls_size(), 0);
}

TEST(NoToolsTest, ATemplateWithoutToolsRefusesThem) {
  TinyServer server;
  const std::string request = Cat(kQuestion, kTools);
  EXPECT_TRUE(
      server.client().Generate(request).Is(Code::FAILED_PRECONDITION, "UNSUPPORTED", "tools"));
  v1::TokenizeResponse tokens;
  EXPECT_TRUE(server.client()
                  .Tokenize(Parse<v1::TokenizeRequest>(request), tokens)
                  .Is(Code::FAILED_PRECONDITION, "UNSUPPORTED", "tools"));
}

}  // namespace
}  // namespace reprise
