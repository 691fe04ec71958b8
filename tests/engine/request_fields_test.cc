// Which field a refusal blames, and regex, choices, continued messages and Detokenize through the
// whole engine.
#include <regex>

#include "engine/base/file.h"
#include "engine/checkpoint/random.h"
#include "nlohmann/json.hpp"
#include "tests/engine/scripted_engine.h"
#include "tests/support/paths.h"
#include "tests/support/small_config.h"

namespace reprise {
namespace {

using absl::StatusCode;

const std::vector<ChatMessage> kQuestion = {{"user", "?"}};

Input Continuing(const std::string& text) {
  return {.messages = {{"user", "?"}, {"assistant", text}},
          .chat = {.continue_final_message = true}};
}

class RequestFieldsTest : public ScriptedEngine {};

TEST_P(RequestFieldsTest, ARefusalRecordsItsField) {
  ASSERT_OK(Start());
  Input with_calls = Continuing("");
  with_calls.messages[1].tool_calls = {{"1", "f", ""}};
  const std::vector<std::pair<Request, std::string>> cases = {
      {{.input = kHi, .sampling = {.top_p = 2}}, "top_p"},
      {{.input = kHi, .stop = {"a", ""}}, "stop[1]"},
      {{.input = kHi, .n = 0}, "n"},
      {{.input = kHi, .n = kMaxAnswers + 1}, "n"},
      {{.input = {.prompt = "\xFF"}}, "prompt"},
      {{.input = {.prompt = std::string(kTinyContext, 'a')}}, "prompt"},
      {{.input = {.prompt_token_ids = Ids(kTinyContext, 1)}}, "prompt_token_ids"},
      {{.input = {.messages = {{"user", std::string(9999, 'a')}}}}, "messages"},
      {{.input = {.messages = {{"robot", "?"}}}}, "messages[0].role"},
      {{.input = {.messages = {{"assistant", "?"}}}}, "messages"},
      {{.input = {.messages = {{.role = "assistant", .tool_calls = {{"1", "f", "["}}}, {"tool"}}}},
       "messages[0].tool_calls[0].arguments"},
      {{.input = {.messages = kQuestion, .tools = {{"f"}, {"g", "", "["}}}}, "tools[1].parameters"},
      {{.input = {.messages = kQuestion, .tools = {{"f", "", R"({"type": "string"})"}}}},
       "tools[0].parameters"},
      {{.input = {.messages = kQuestion, .tools = {{"f"}, {"f"}}}}, "tools[1].name"},
      {{.input = kHi, .tool_choice = ToolChoice::kRequired}, "tool_choice"},
      {{.input = kHi, .tool_name = "f"}, "tool_name"},
      {{.input = kHi, .json_schema = "{"}, "json_schema"},
      {{.input = kHi, .json_schema = "false"}, "json_schema"},
      {{.input = kHi, .regex = "("}, "regex"},
      {{.input = kHi, .regex = "\xFF"}, "regex"},
      {{.input = kHi, .regex = "[ab]*a[ab]{30}"}, "regex"},
      {{.input = kHi, .regex = std::string(kMaxRegexBytes + 1, 'a')}, "regex"},
      {{.input = kHi, .json_schema = "{}", .regex = "a"}, "regex"},
      {{.input = kHi, .regex = "a", .choices = {"a"}}, "choices"},
      {{.input = kHi, .choices = {"a", "\xFF"}}, "choices[1]"},
      {{.input = kHi, .choices = std::vector<std::string>(kMaxChoices + 1)}, "choices"},
      {{.input = kHi, .choices = {"a", std::string(kMaxChoicesBytes, 'a')}}, "choices"},
      {{.input = Continuing("b"), .choices = {"a"}}, "messages"},
      {{.input = with_calls}, "continue_final_message"},
      {{.input = {.messages = kQuestion, .chat = {.continue_final_message = true}}},
       "continue_final_message"},
      {{.input = {.prompt = "Hi", .chat = {.reasoning_effort = "low"}}}, "reasoning_effort"},
      {{.input = {.prompt = "Hi", .chat = {.chat_template_kwargs = "{}"}}}, "chat_template_kwargs"},
      {{.input = {.messages = kQuestion, .chat = {.chat_template_kwargs = R"({"tools": []})"}}},
       "chat_template_kwargs"},
  };
  for (const auto& [request, field] : cases) {
    const absl::Status status = Ask(*engine_, request).end->status();
    EXPECT_EQ(status.code(), StatusCode::kInvalidArgument) << status;
    EXPECT_EQ(FieldOf(status), field) << status;
  }
}

TEST_P(RequestFieldsTest, ATemplateWithoutToolsBlamesTheTools) {
  const ByteTokenizerFolder folder;
  checkpoint_.folder = folder.path();
  options_.chat_template = "{{ messages[0].content }}";
  ASSERT_OK(Start());
  const absl::Status status =
      Ask(*engine_, {.input = {.messages = kQuestion, .tools = {{"f"}}}}).end->status();
  EXPECT_TRUE(FailsWith(status, StatusCode::kFailedPrecondition, "has no tools"));
  EXPECT_EQ(FieldOf(status), "tools");
}

TEST_P(RequestFieldsTest, SampledTextMeetsItsRegexOrChoices) {
  ASSERT_OK(Start());
  spy_.after_step = nullptr;  // The model's own samples.
  const std::string pattern = R"(Call "[a-z ]{2,6}" on \d{3}(-\d\d)?)";
  for (uint64_t seed = 0; seed < 4; ++seed) {
    Request request = {.input = kHi, .sampling = {.temperature = 2}, .seed = seed};
    request.regex = pattern;
    const Event whole = Ask(*engine_, request);
    EXPECT_TRUE(std::regex_match(whole.text, std::regex(pattern))) << whole.text;
    EXPECT_EQ(whole.end->value().reason, FinishReason::kEos);

    request.input = Continuing("Call \"m");
    const std::string added = Ask(*engine_, request).text;
    EXPECT_TRUE(std::regex_match("Call \"m" + added, std::regex(pattern))) << added;

    request.regex.clear();
    request.choices = {"Call \"me", "Call \"mé\"", "Hang up"};
    const std::string rest = Ask(*engine_, request).text;
    EXPECT_TRUE(rest == "e" || rest == "é\"") << rest;
  }
}

TEST_P(RequestFieldsTest, TheMostChoicesOfTheMostBytesCompile) {
  ASSERT_OK(Start());
  Request request = {.input = kHi};
  for (int i = 0; i < kMaxChoices; ++i) {
    request.choices.push_back(Cat(i, "\n"));
    request.choices.back().resize(kMaxChoicesBytes / kMaxChoices, 'x');
  }
  const std::string& last = request.choices.back();
  EXPECT_EQ(AskScripted(Bytes(last) + Ids{kTinyEos}, request).text, last);
}

TEST_P(RequestFieldsTest, DetokenizeGivesTheTextThatTokenizersDecodes) {
  const nlohmann::json cases =
      ReadJsonObject(SourcePath("tests/engine/data/texts.json")).value().at("cases");
  ASSERT_EQ(cases.size(), 18);
  checkpoint_ = RandomCheckpoint(SmallConfig({.embedding_rows = 832}), Encoding::kBf16);
  for (const nlohmann::json& row : cases) {
    const std::filesystem::path folder =
        SourcePath(Cat("tests/tokenizer/data/", row[0].get<std::string>()));
    if (checkpoint_.folder != folder) {
      checkpoint_.folder = folder;
      ASSERT_OK(Start());
    }
    EXPECT_EQ(engine_->Detokenize(row[1].get<Ids>()).value(), row[2].get<std::string>()) << row;
  }
}

TEST_P(RequestFieldsTest, DetokenizeRefusesUnknownIdsAndTooMuchText) {
  ASSERT_OK(Start());
  EXPECT_EQ(engine_->Detokenize({}).value(), "");
  EXPECT_EQ(FieldOf(engine_->Detokenize(Ids{1, kTinyVocabulary}).status()), "token_ids[1]");
  EXPECT_TRUE(FailsWith(engine_->Detokenize(Ids(1 << 20, kTinyEos)), StatusCode::kInvalidArgument,
                        "token_ids stand for 10485760 bytes; the limit is 8388608"));
}

INSTANTIATE_TEST_SUITE_P(Steps, RequestFieldsTest, testing::Values(false), OverlapName);

}  // namespace
}  // namespace reprise
