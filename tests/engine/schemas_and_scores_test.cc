// Requests with schemas, tools or scored prompts: how they end, are suspended and are counted.
// backend_suite.cc checks that their results are the same bits in any batch.
#include <cstdlib>
#include <fstream>
#include <string>

#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/models/families.h"
#include "tests/engine/expected_scores.h"
#include "tests/engine/scripted_engine.h"
#include "tests/support/backends.h"

namespace reprise {
namespace {

using absl::StatusCode;

constexpr char kOneWord[] = R"({"enum": ["yes"]})";

Request ScoringRequest(uint32_t tokens, std::optional<uint32_t> max_tokens = 0) {
  Request request = {.max_tokens = max_tokens, .prompt_logprobs = PromptLogprobs()};
  for (uint32_t i = 0; i < tokens; ++i) request.input.prompt_token_ids.push_back(i);
  return request;
}

Ids IdsOf(const std::vector<TokenScores>& scores) {
  Ids ids;
  ids.reserve(scores.size());
  for (const TokenScores& score : scores) ids.push_back(score.chosen.token_id);
  return ids;
}

class SchemasAndScoresTest : public ScriptedEngine {};

// A model that writes tool calls as Llama 3 does: bare JSON, with no tags around it.
class BareCallsTest : public ScriptedEngine {
 protected:
  static constexpr uint32_t kEndOfTurn = 256, kLongWord = 257, kPythonTag = 258;
  static constexpr uint32_t kEndOfMessage = 259;
  static constexpr size_t kLongWordBytes = 1000;

  void SetUp() override {
    const std::filesystem::path tokenizer = folder_.path() / "tokenizer.json";
    std::string json = ReadFile(tokenizer).value();
    json.insert(json.rfind("}}}"), Cat(", \"", std::string(kLongWordBytes, 'x'), "\": 257"));
    std::ofstream(tokenizer) << json;
    std::ofstream(folder_.path() / "tokenizer_config.json") << R"({
      "eos_token": "<end>", "added_tokens_decoder": {
        "258": {"content": "<|python_tag|>", "special": true},
        "259": {"content": "<|eom_id|>", "special": true}}})";
    std::ofstream(folder_.path() / "chat_template.jinja") << R"(
      {%- for tool in tools %}{{ tool.function.name }}{% endfor %}
      {%- for m in messages %}{{ m.content }}{% for c in m.tool_calls %}
        {{- {'name': c.function.name, 'parameters': c.function.arguments} | tojson }}
      {%- endfor %}{% endfor %})";
    checkpoint_.folder = folder_.path();
    checkpoint_.generation.eos_tokens = {kEndOfMessage};
    options_.kv_cache_tokens = checkpoint_.config.max_context = 2048;
    ASSERT_OK(Start());
  }

  static std::string CallWith(std::string_view arguments) {
    return Cat(R"({"name": "f", "parameters": )", arguments, "}");
  }

  const ByteTokenizerFolder folder_;
  Request request_ = {.input = {.messages = {{"user", "?"}},
                                .tools = {{"f", "", R"({"properties": {"a": {"type": "string"}},
                                                        "required": ["a"]})"}}}};
};

TEST_P(SchemasAndScoresTest, AScoredPromptMayFillTheContextAndGenerateNothing) {
  options_.max_context = 32;
  ASSERT_OK(Start());
  for (const auto max_tokens : {std::optional<uint32_t>(), {0}, {5}}) {
    const Request request = ScoringRequest(32, max_tokens);
    const Event answer = Ask(*engine_, request);
    EXPECT_EQ(Ids{0} + IdsOf(answer.prompt_logprobs), request.input.prompt_token_ids);
    EXPECT_TRUE(answer.token_ids.empty());
    EXPECT_EQ(answer.end->value().reason,
              max_tokens == 0U ? FinishReason::kMaxTokens : FinishReason::kContextFull);
  }
  EXPECT_EQ(engine_->stats().prompt_tokens, 3 * 32);
  EXPECT_EQ(engine_->stats().generation_tokens, 0);
  EXPECT_TRUE(EndsWith(Ask(*engine_, ScoringRequest(33)), StatusCode::kInvalidArgument,
                       "CONTEXT_LENGTH", "has 33 tokens"));
  EXPECT_EQ(Ask(*engine_, ScoringRequest(1, 2)).text, "..");
}

// The request is suspended at its first score, and then preempted by one that needs its pages.
TEST_P(SchemasAndScoresTest, ASuspendedPromptStopsScoringAndResumesWhereItWas) {
  options_.kv_cache_tokens = 256;
  ASSERT_OK(Start());
  const Request request = ScoringRequest(200, 1);
  std::promise<RequestId> id;
  const std::shared_future<RequestId> known = id.get_future();
  std::promise<void> suspended, done;
  std::vector<TokenScores> scored;
  const auto sink = [&](const Event& event) {
    if (scored.empty()) {
      engine_->Suspend(known.get());
      suspended.set_value();
    }
    scored.insert(scored.end(), event.prompt_logprobs.begin(), event.prompt_logprobs.end());
    if (event.end) done.set_value();
  };
  id.set_value(engine_->Generate(request, sink).value());
  suspended.get_future().wait();
  EXPECT_OK(*Ask(*engine_, {.input = {.prompt_token_ids = Ids(240, 7)}, .max_tokens = 1}).end);
  EXPECT_EQ(engine_->stats().preemptions, 1);
  RunOnEngineThread([&] { EXPECT_LE(scored.size(), 3 * 16); });
  engine_->Resume(known.get());
  done.get_future().wait();
  EXPECT_EQ(Ids{0} + IdsOf(scored), request.input.prompt_token_ids);
  EXPECT_TRUE(scored == Ask(*engine_, request).prompt_logprobs);
}

TEST_P(SchemasAndScoresTest, StopsAndIgnoreEosAlsoApplyUnderASchema) {
  ASSERT_OK(Start());
  const Ids word = Bytes("\"yes\"") + Ids(3, kTinyEos);
  const Event whole = AskScripted(word, {.input = kHi, .json_schema = kOneWord});
  EXPECT_EQ(whole.text, "\"yes\"");
  EXPECT_EQ(whole.end->value().reason, FinishReason::kEos);

  const Event cut = AskScripted(word, {.input = kHi, .stop = {"s"}, .json_schema = kOneWord});
  EXPECT_EQ(cut.text, "\"ye");
  EXPECT_EQ(cut.end->value().reason, FinishReason::kStop);

  const Event on = AskScripted(
      word, {.input = kHi, .max_tokens = 8, .ignore_eos = true, .json_schema = kOneWord});
  EXPECT_EQ(on.text, "\"yes\"");
  EXPECT_EQ(on.end->value().reason, FinishReason::kMaxTokens);
}

TEST_P(SchemasAndScoresTest, ATokenThatTheMaskForbadeFailsThatRequestAlone) {
  ASSERT_OK(Start());
  const Event answer = AskScripted(Bytes("\"no\""), {.input = kHi, .json_schema = kOneWord});
  EXPECT_EQ(answer.text, "\"");
  EXPECT_TRUE(EndsWith(answer, StatusCode::kInternal, "ENGINE_FAULT", "grammar forbids"));
  EXPECT_OK(engine_->health());
}

TEST_P(SchemasAndScoresTest, AConstrainedStreamGetsATokenInEveryStepBesideAFreeOne) {
  ASSERT_OK(Start());
  scripts_[1] = {'"'};
  const std::vector<Request> requests = {
      {.input = kHi, .max_tokens = 20, .seed = 1, .json_schema = R"({"type": "string"})"},
      {.input = kHi, .max_tokens = 20, .seed = 2}};
  for (const Event& answer : AskTogether(*engine_, requests)) EXPECT_OK(*answer.end);
  EXPECT_EQ(engine_->stats().steps, 20);
}

TEST_P(SchemasAndScoresTest, CallsComeParsedAndOneThatIsCutOffIsDropped) {
  checkpoint_.config.max_context = 512;
  ASSERT_OK(Start());
  const auto call = [](const char* name) {
    return Bytes(Cat("<tool_call>\n{\"name\": \"", name, "\", \"arguments\": {}}\n</tool_call>"));
  };
  const Ids said = Bytes("Wait.\n") + call("f") + Bytes("\n") + call("g") + Ids{kTinyEos};
  Request request = {.input = {.messages = {{"user", "?"}}, .tools = {{"f"}, {"g"}}}};
  const Event both = AskScripted(said, request);
  EXPECT_EQ(both.text, "Wait.");
  ASSERT_EQ(both.tool_calls.size(), 2);
  EXPECT_EQ(both.tool_calls[1].name, "g");
  EXPECT_EQ(both.tool_calls[1].arguments, "{}");
  EXPECT_EQ(both.end->value().reason, FinishReason::kToolCalls);
  EXPECT_EQ(both.end->value().prompt_tokens, engine_->Tokenize(request.input).value().size());
  EXPECT_EQ(AskScripted(Bytes("No.") + Ids{kTinyEos}, request).end->value().reason,
            FinishReason::kEos);

  request.max_tokens = said.size() - 20;
  const Event cut = AskScripted(said, request);
  EXPECT_EQ(cut.text, "Wait.");
  EXPECT_EQ(cut.tool_calls.size(), 1);
  EXPECT_EQ(cut.end->value().reason, FinishReason::kMaxTokens);
}

TEST_P(SchemasAndScoresTest, AModelWithNoToolsInItsTemplateOrNoEosIsRefused) {
  const ByteTokenizerFolder folder;
  std::ofstream(folder.path() / "chat_template.jinja") << "{{ messages[0].content }}";
  std::ofstream(folder.path() / "tokenizer_config.json") << "{}";
  checkpoint_.folder = folder.path();
  ASSERT_OK(Start());
  EXPECT_TRUE(EndsWith(Ask(*engine_, {.input = {.messages = {{"user", "?"}}, .tools = {{"f"}}}}),
                       StatusCode::kFailedPrecondition, "UNSUPPORTED", "tools"));
  EXPECT_TRUE(EndsWith(Ask(*engine_, {.input = kHi, .json_schema = kOneWord}),
                       StatusCode::kFailedPrecondition, "UNSUPPORTED", "EOS"));
}

INSTANTIATE_TEST_SUITE_P(Steps, SchemasAndScoresTest, testing::Bool(), OverlapName);

TEST_P(BareCallsTest, EitherEosTokenEndsACompleteCallButNotAnIncompleteOne) {
  const Ids call = Ids{kPythonTag} + Bytes(CallWith(R"({"a": "b"})"));
  for (const uint32_t eos : {kEndOfTurn, kEndOfMessage}) {
    const Event whole = AskScripted(call + Ids{eos}, request_);
    EXPECT_EQ(whole.text, "");
    ASSERT_EQ(whole.tool_calls.size(), 1);
    EXPECT_EQ(whole.tool_calls[0].arguments, R"({"a": "b"})");
    EXPECT_EQ(whole.end->value().reason, FinishReason::kToolCalls);
    EXPECT_TRUE(EndsWith(AskScripted(Ids(call.begin(), call.end() - 1) + Ids{eos}, request_),
                         StatusCode::kInternal, "ENGINE_FAULT", "grammar forbids"));
  }
}

TEST_P(BareCallsTest, ADocumentShapedLikeACallIsACallOnlyIfItFitsTheTool) {
  request_.json_schema = R"({"type": "object"})";
  const Event call = AskScripted(Bytes(CallWith(R"({"a": "b"})")) + Ids{kEndOfTurn}, request_);
  EXPECT_EQ(call.text, "");
  EXPECT_EQ(call.tool_calls.size(), 1);
  EXPECT_EQ(call.end->value().reason, FinishReason::kToolCalls);

  for (const char* arguments : {R"({"a": 1})", "{}", R"({"a": "b"}, "more": 1)"}) {
    const Event document =
        AskScripted(Bytes(" " + CallWith(arguments)) + Ids{kEndOfTurn}, request_);
    EXPECT_EQ(document.text, " " + CallWith(arguments));
    EXPECT_TRUE(document.tool_calls.empty());
    EXPECT_EQ(document.end->value().reason, FinishReason::kEos);
  }
}

TEST_P(BareCallsTest, AContinuedMessageIsACallOnlyIfAllOfItFitsTheTool) {
  request_.json_schema = R"({"type": "object"})";
  request_.input.chat.continue_final_message = true;
  request_.input.messages.push_back({"assistant"});
  for (const std::string value : {"\"b\"", "1"}) {
    const std::string whole = CallWith(Cat("{\"a\": ", value, "}"));
    const bool is_call = value != "1";
    for (const size_t given : {size_t{14}, whole.size() - 2, whole.size()}) {
      request_.input.messages[1].content = whole.substr(0, given);
      const Event answer = AskScripted(Bytes(whole.substr(given)) + Ids{kEndOfTurn}, request_);
      EXPECT_EQ(answer.text, is_call ? "" : whole.substr(given));
      EXPECT_EQ(answer.tool_calls.size(), is_call ? 1 : 0);
      EXPECT_EQ(answer.end->value().reason,
                is_call ? FinishReason::kToolCalls : FinishReason::kEos);
    }
  }
}

TEST_P(BareCallsTest, ArgumentsOverTheSizeLimitEndTheRequest) {
  const auto say = [&](size_t words) {
    return AskScripted(Bytes(R"({"name": "f", "parameters": {"a":")") + Ids(words, kLongWord) +
                           Bytes("\"}}") + Ids{kEndOfTurn},
                       request_);
  };
  EXPECT_EQ(say(999).tool_calls.at(0).arguments.size(), 999'008);
  const Event refused = say(1000);
  EXPECT_TRUE(refused.tool_calls.empty());
  EXPECT_TRUE(EndsWith(refused, StatusCode::kInvalidArgument, "BAD_REQUEST",
                       "1000008 bytes of arguments; the limit is 1000000"));
}

INSTANTIATE_TEST_SUITE_P(Steps, BareCallsTest, testing::Bool(), OverlapName);

class RealModelScores : public testing::TestWithParam<BackendUnderTest> {};

TEST_P(RealModelScores, MatchTransformers) {
  const char* folder = std::getenv("REPRISE_TEST_MODEL");
  if (folder == nullptr) {
    GTEST_SKIP() << "set REPRISE_TEST_MODEL to HuggingFaceTB/SmolLM2-135M-Instruct's folder";
  }
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, OpenCheckpoint(FamilyFormats(), folder));
  ASSERT_OK_AND_ASSIGN(auto backend, GetParam().create({}));
  const Rounding rounding = backend->info().rounding;
  ASSERT_OK_AND_ASSIGN(const auto engine,
                       Engine::Create({.kv_cache_tokens = 64}, checkpoint, std::move(backend)));
  ExpectScores(*engine, rounding, kSmolLm2Scores);
}

INSTANTIATE_TEST_SUITE_P(All, RealModelScores, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
