// Answers under tools and schemas: what the grammar allows, and how the decoder splits it into text
// and calls.
#include <algorithm>
#include <array>
#include <set>

#include "nlohmann/json.hpp"
#include "tests/chat/tool_calls/answer_fixture.h"
#include "tests/tokenizer/tokenizer_folder.h"

namespace reprise {
namespace {

const std::string kParis = R"({"name": "weather", "arguments": {"city": "Paris"}})";
const std::string kTaggedParis = "<tool_call>\n" + kParis + "\n</tool_call>";
const std::string kTaggedClock = R"(<tool_call>{"name":"clock","arguments":{}}</tool_call>)";
const std::string kBareParis = R"({"name": "weather", "parameters": {"city": "Paris"}})";
const std::string kDecodedParis = R"([weather {"city": "Paris"}])";

class AnswerTest : public AnswerFixture {};

TEST_P(AnswerTest, TaggedCallsAreTakenOutOfTheText) {
  UseCodec("tagged");
  EXPECT_EQ(Read(kTaggedParis), kDecodedParis);
  EXPECT_EQ(Read("Let me see.\n\n" + kTaggedParis + "\n" + kTaggedClock + "\n"),
            "Let me see." + kDecodedParis + "[clock {}]");
  EXPECT_EQ(Read("a<" + kTaggedClock + " b"), "a< b[clock {}]");
  for (const std::string& text : {std::string(""), std::string(" 1 < 2 <tool_cal\n"), kParis}) {
    EXPECT_EQ(Read(text), text);
  }
}

TEST_P(AnswerTest, BareCallsAreTakenOutOfTheText) {
  UseCodec("bare");
  EXPECT_EQ(Read(kBareParis), kDecodedParis);
  EXPECT_EQ(Read("<|python_tag|>" + kBareParis + "\n"), kDecodedParis);
  EXPECT_EQ(Read("I will ask: " + kBareParis), "I will ask:" + kDecodedParis);
  EXPECT_EQ(Read(R"({"type": "function", )" + kBareParis.substr(1)), kDecodedParis);
  EXPECT_EQ(Read("{\n    \"name\": \"clock\",\n    \"parameters\": {}\n}"), "[clock {}]");
  for (const std::string text : {R"({"name": "Alice"})", R"({"name": "weatherman"})", "f() {"}) {
    EXPECT_EQ(Read(text), text);
  }
}

TEST_P(AnswerTest, SeveralCallsAreAllowedOnlyIfTheTemplateCanRenderThem) {
  const std::string two = kBareParis + "; " + kBareParis;
  for (const ToolChoice choice : {ToolChoice::kAuto, ToolChoice::kRequired}) {
    choice_ = choice;
    UseCodec("bare");
    EXPECT_EQ(Read(two), kRefused);
    UseCodec("bare", R"({{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}
        {{- {'name': c.function.name, 'parameters': c.function.arguments} | tojson }};
        {%- endfor %}{% endfor %})");
    EXPECT_EQ(Read(two), kDecodedParis + kDecodedParis);
  }
}

TEST_P(AnswerTest, ACallMustNameAToolAndFitItsSchema) {
  UseCodec("tagged");
  for (const std::string& answer :
       {ReplaceFirst(kTaggedParis, "weather", "news"), ReplaceFirst(kTaggedParis, "\"Paris\"", "1"),
        ReplaceFirst(kTaggedParis, "city", "town"),
        ReplaceFirst(kTaggedParis, R"({"city": "Paris"})", "1"),
        ReplaceFirst(kTaggedClock, "{}", R"({"a":1})"), "<tool_call>" + kParis,
        kParis + "</tool_call>"}) {
    EXPECT_EQ(Read(answer), kRefused) << answer;
  }
  UseCodec("bare");
  EXPECT_EQ(Read(ReplaceFirst(kBareParis, "city", "town")), kRefused);
  EXPECT_EQ(Read("<|python_tag|>print(1)"), kRefused);
}

TEST_P(AnswerTest, ArgumentsMayHoldMarkupAndStopStrings) {
  UseCodec("tagged");
  stop_ = {"STOP", "\n", "{"};
  const std::string arguments = R"({"city": "}}\"</tool_call>STOP東🗾{\\"})";
  EXPECT_EQ(
      Read(EncodeAsOrdinaryTokens(ReplaceFirst(kTaggedParis, R"({"city": "Paris"})", arguments))),
      "[weather " + arguments + "]");
  EXPECT_EQ(Read("ST" + kTaggedParis + "\n" + kTaggedClock), "ST" + kDecodedParis + "[clock {}]");
  EXPECT_EQ(Read(kTaggedClock + "aSTOP" + kTaggedParis), "a[clock {}]");
  stop_ = {"ab", "xabc"};  // "ab" is not reported while "xabc" may complete.
  EXPECT_EQ(Read("xab" + kTaggedParis), "x");
}

TEST_P(AnswerTest, ACallThatIsCutOffIsDropped) {
  for (const auto& [name, call] : {std::pair("tagged", kTaggedParis), {"bare", kBareParis}}) {
    UseCodec(name);
    for (Tokens tokens : {Encode("Hi" + call), EncodeAsOrdinaryTokens("Hi" + call)}) {
      EXPECT_EQ(Decode(tokens, AnswerEnd::kCutOff).tool_calls.size(), 1);
      for (tokens.pop_back(); tokens.size() >= 2; tokens.pop_back()) {
        const DecodedText out = Decode(tokens, AnswerEnd::kCutOff);
        EXPECT_EQ(out.text, "Hi");
        EXPECT_TRUE(out.tool_calls.empty());
      }
    }
    EXPECT_EQ(Decode(Encode("Hi \n"), AnswerEnd::kCutOff).text, "Hi \n");
  }
}

TEST_P(AnswerTest, ToolChoiceNoneAllowsNeitherCallsNorTheirMarkup) {
  choice_ = ToolChoice::kNone;
  UseCodec("tagged");
  for (const std::string& answer : {kTaggedParis, "So " + kTaggedParis, kParis + "</tool_call>"}) {
    EXPECT_EQ(Read(answer), kRefused) << answer;
  }
  UseCodec("bare");
  for (const std::string answer :
       {kBareParis.c_str(), "So <|python_tag|>", R"(So {"name":"clock")"}) {
    EXPECT_EQ(Read(answer), kRefused) << answer;
  }
}

TEST_P(AnswerTest, ToolChoiceNoneAllowsAllThatWouldNotBeReadAsACall) {
  choice_ = ToolChoice::kNone;
  for (const char* name : {"bare", "tagged"}) {
    UseCodec(name);
    for (const std::string text : {"<!DOCTYPE html>", " <toolbar/>", R"({"name": "Alice"})"}) {
      EXPECT_EQ(Read(text), text);
    }
  }
  EXPECT_EQ(Read(kParis), kParis);
}

TEST_P(AnswerTest, ToolChoiceRequiredAllowsOnlyCalls) {
  choice_ = ToolChoice::kRequired;
  UseCodec("tagged");
  EXPECT_EQ(Read(kTaggedClock + "\n" + kTaggedParis), "[clock {}]" + kDecodedParis);
  for (const std::string& answer : {std::string(""), "Hi" + kTaggedClock, kTaggedClock + "Hi"}) {
    EXPECT_EQ(Read(answer), kRefused) << answer;
  }
  tool_name_ = "weather";
  EXPECT_EQ(Read(kTaggedParis), kDecodedParis);
  EXPECT_EQ(Read(kTaggedClock), kRefused);
  EXPECT_EQ(Read(kTaggedParis + kTaggedParis), kRefused);
}

TEST_P(AnswerTest, ToolsAndASchemaAllowADocumentOrCalls) {
  schema_ = R"({"type": "object", "properties": {"name": {"type": "string"}, "age": {"type":
      "integer"}}, "required": ["name", "age"], "additionalProperties": false})";
  const std::string looks_like_a_call = R"({"name": "weather", "age": 3})";
  const std::string quoting = R"({"name": "<tool_call><|python_tag|>", "age": 3})";
  for (const auto& [name, call] : {std::pair("tagged", kTaggedParis), {"bare", kBareParis}}) {
    UseCodec(name);
    for (const ToolChoice choice : {ToolChoice::kAuto, ToolChoice::kNone, ToolChoice::kRequired}) {
      choice_ = choice;
      EXPECT_EQ(Read(call), choice == ToolChoice::kNone ? kRefused : kDecodedParis);
      EXPECT_EQ(Read(looks_like_a_call),
                choice == ToolChoice::kRequired ? kRefused : looks_like_a_call);
      EXPECT_EQ(Read(EncodeAsOrdinaryTokens(quoting)),
                choice == ToolChoice::kRequired ? kRefused : quoting);
      EXPECT_EQ(Read("Hi"), kRefused);
    }
  }
}

TEST_P(AnswerTest, ThinkingIsUnconstrainedWhetherTheModelOrTheTemplateOpensIt) {
  const std::string thought = "Say <tool_call> or {\"name\": \"clock\"?";
  choice_ = ToolChoice::kRequired;
  // Only "tagged" has tokens for the thinking marks.
  for (const auto& [name, call] : {std::pair("tagged", kTaggedParis), {"bare", kBareParis}}) {
    UseCodec(name);
    const auto read = [&](std::string_view open, std::string_view answer) {
      Tokens tokens = Encode(open);
      for (const Tokens& more :
           {EncodeAsOrdinaryTokens(thought), Encode(Cat("\n</think>\n\n", answer))}) {
        tokens.insert(tokens.end(), more.begin(), more.end());
      }
      return Read(tokens);
    };
    thinking_ = ThinkingBlock::kMayOpen;
    EXPECT_EQ(read("<think>\n", call), Cat("(", thought, ")", kDecodedParis));
    EXPECT_EQ(read("<think>\n", "Hi"), kRefused);
    EXPECT_EQ(Read(call), kDecodedParis);
    thinking_ = ThinkingBlock::kOpen;
    EXPECT_EQ(read("", call), Cat("(", thought, ")", kDecodedParis));
    thinking_ = ThinkingBlock::kNone;
    EXPECT_EQ(read("<think>\n", call), kRefused);
  }
  tools_.clear();
  choice_ = ToolChoice::kAuto;
  schema_ = R"({"type": "integer"})";
  thinking_ = ThinkingBlock::kOpen;
  EXPECT_EQ(Read("Hm.\n</think>\n\n42"), "(Hm.)42");
  EXPECT_EQ(Read("Hm.\n</think>\n\nx"), kRefused);
}

TEST_P(AnswerTest, ACallEndsTheThinking) {
  UseCodec("tagged");
  thinking_ = ThinkingBlock::kMayOpen;
  const auto read = [&](const std::string& rest) { return Read(Encode("<think>\nHm.\n" + rest)); };
  for (const ToolChoice choice : {ToolChoice::kRequired, ToolChoice::kAuto}) {
    choice_ = choice;
    EXPECT_EQ(read(kTaggedParis), "(Hm.)" + kDecodedParis);
    EXPECT_EQ(read(ReplaceFirst(kTaggedParis, "\n", " ")), "(Hm.)" + kDecodedParis);
    EXPECT_EQ(read(Cat(kTaggedClock, "\n", kTaggedParis)), "(Hm.)[clock {}]" + kDecodedParis);
    EXPECT_EQ(read("In <tool_call> tags.</think>" + kTaggedClock),
              "(Hm.\nIn <tool_call> tags.)[clock {}]");
    EXPECT_EQ(read("<tool_call></think>" + kTaggedClock), "(Hm.\n<tool_call>)[clock {}]");
    // A call that starts inside the thinking block is constrained like any other.
    const std::string unknown = ReplaceFirst(kTaggedParis, "weather", "news");
    EXPECT_EQ(read(unknown), kRefused);
    EXPECT_EQ(read(Cat(unknown, "</think>", kTaggedClock)), kRefused);
  }
  EXPECT_EQ(read(kTaggedClock + "\n</think>\n\n"), "(Hm.)[clock {}]");
  schema_ = R"({"type": "integer"})";
  EXPECT_EQ(read(kTaggedParis), "(Hm.)" + kDecodedParis);
  choice_ = ToolChoice::kNone;
  EXPECT_EQ(read("<tool_call>\n</think>1"),
            GetParam() == CallMarks::kSpecial ? "(Hm.)1" : "(Hm.\n<tool_call>)1");
}

// Random mixes of marks and white space precede a call. In every answer that the grammar allows,
// the decoder must find that call.
TEST_P(AnswerTest, TheGrammarAndTheDecoderEndTheThinkingAtTheSamePlace) {
  choice_ = ToolChoice::kRequired;
  thinking_ = ThinkingBlock::kOpen;
  for (const auto& [name, open, rest] :
       {std::array<std::string, 3>{"tagged", "<tool_call>", kParis + "</tool_call>"},
        {"bare", "<|python_tag|>", kBareParis}}) {
    UseCodec(name);
    const std::vector<Tokens> pieces = {
        Encode(open), EncodeAsOrdinaryTokens(open), Encode("</think>"), Encode("\n"), Encode(" "),
        Encode("<"),  Encode("<|im_start|>")};
    int allowed_answers = 0;
    for (int trial = 0; trial < 300; ++trial) {
      Tokens tokens;
      for (int i = 0; i <= 3; ++i) {
        const Tokens piece = i < 3 ? pieces[random_() % pieces.size()] : Encode(rest);
        tokens.insert(tokens.end(), piece.begin(), piece.end());
      }
      const std::string read = Read(tokens);
      if (read == kRefused) continue;
      ++allowed_answers;
      EXPECT_TRUE(read.ends_with(kDecodedParis)) << read;
    }
    EXPECT_GT(allowed_answers, 10);
  }
}

TEST_P(AnswerTest, WhateverTheGrammarAllowsIsReadAsValidCalls) {
  choice_ = ToolChoice::kRequired;
  thinking_ = ThinkingBlock::kNone;
  for (const char* name : {"tagged", "bare"}) {
    UseCodec(name);
    std::set<std::string> called;
    for (int i = 0; i < 40; ++i) {
      const DecodedText out = Decode(RandomAllowedAnswer());
      EXPECT_EQ(out.text, "");
      EXPECT_FALSE(out.tool_calls.empty());
      for (const ToolCall& call : out.tool_calls) {
        called.insert(call.name);
        const nlohmann::json arguments = nlohmann::json::parse(call.arguments);
        EXPECT_EQ(arguments.size(), call.name == "weather" ? 1 : 0);
        EXPECT_TRUE(arguments.empty() || arguments.at("city").is_string());
      }
    }
    EXPECT_EQ(called, (std::set<std::string>{"clock", "weather"}));
  }
}

TEST_P(AnswerTest, IdsAreUniqueInTheConversationAndRepeatWithTheSeed) {
  UseCodec("tagged");
  const Tokens twice = Encode(kTaggedClock + kTaggedClock);
  std::set<std::string> ids;
  for (int turn = 0; turn < 10; ++turn) {
    const std::vector<ToolCall> calls = Decode(twice).tool_calls;
    EXPECT_EQ(Decode(twice).tool_calls, calls);
    for (const ToolCall& call : calls) ids.insert(call.id);
    messages_.resize(1);  // As a client does that keeps only the latest turn.
    messages_.push_back({.role = "assistant", .tool_calls = calls});
    messages_.push_back({"tool", "Noon"});
  }
  ids.insert(Decode(twice).tool_calls.at(0).id);
  ++seed_;
  ids.insert(Decode(twice).tool_calls.at(0).id);
  EXPECT_EQ(ids.size(), 22);
}

TEST_P(AnswerTest, FaultyRulesAreRefusedByField) {
  UseCodec("tagged");
  const auto fails = [&](std::string_view message) {
    return FailsWith(StartMatcher(), absl::StatusCode::kInvalidArgument, message);
  };
  tool_name_ = "news";
  EXPECT_TRUE(fails("tool_name needs tool_choice TOOL_CHOICE_REQUIRED"));
  choice_ = ToolChoice::kRequired;
  EXPECT_TRUE(fails("tool_name is news, which is not the name of any of the tools"));
  tool_name_.clear();
  for (const char* schema : {R"({"type": "string"})", R"({"type": "thing"})"}) {
    tools_[1].strict = true;
    tools_[1].parameters = schema;
    EXPECT_TRUE(fails("tools[1].parameters: "));
  }
  schema_ = "{";
  EXPECT_TRUE(fails("json_schema: "));
  tools_.clear();
  EXPECT_TRUE(fails("there are no tools"));
  schema_.clear();
  choice_ = ToolChoice::kNone;
  EXPECT_FALSE(StartMatcher().value().has_value());
}

TEST_P(AnswerTest, AKeywordThatCannotBeEnforcedRefusesOnlyAStrictToolOrASchema) {
  UseCodec("tagged");
  for (const auto& [parameters, path] :
       {std::pair(R"({"properties": {"city": {"type": "string", "pattern": "(a)\\1"}}})",
                  "#/properties/city/pattern"),
        {R"({"properties": {"city": {"type": "string"}}, "required": null})", "#/required"}}) {
    tools_[0] = {"weather", "", parameters};
    EXPECT_EQ(Read(kTaggedParis), kDecodedParis);
    EXPECT_EQ(Read(ReplaceFirst(kTaggedParis, "\"Paris\"", "1")), kRefused);
    const Matcher matcher = StartMatcher().value().value();
    EXPECT_TRUE(std::ranges::equal(matcher.Unchecked("weather"), std::array{path}));
    EXPECT_TRUE(matcher.Unchecked("clock").empty());
    schema_ = parameters;
    EXPECT_TRUE(FailsWith(StartMatcher(), absl::StatusCode::kInvalidArgument, "json_schema: "));
    schema_.clear();
    tools_[0].strict = true;
    EXPECT_TRUE(
        FailsWith(StartMatcher(), absl::StatusCode::kInvalidArgument, "tools[0].parameters: "));
  }
}

TEST_P(AnswerTest, TheMostToolsWithTheLongestNamesAreWithinTheLimits) {
  const Tool weather = tools_[0];
  tools_.clear();
  for (int i = 100; i < 228; ++i)
    tools_.push_back({Cat(i, Repeat("n", 125)), "", weather.parameters});
  UseCodec("bare");
  EXPECT_EQ(Read(Encode(ReplaceFirst(kBareParis, "weather", tools_[77].name))),
            ReplaceFirst(kDecodedParis, "weather", tools_[77].name));
}

INSTANTIATE_TEST_SUITE_P(CallMarks, AnswerTest,
                         testing::Values(CallMarks::kSpelled, CallMarks::kAdded,
                                         CallMarks::kSpecial),
                         CallMarksName);

}  // namespace
}  // namespace reprise
