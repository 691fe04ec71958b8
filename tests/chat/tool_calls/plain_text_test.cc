// Answers under regex and choices, and answers that continue a message: what the grammar allows,
// and the text that is decoded from it.
#include "engine/base/file.h"
#include "nlohmann/json.hpp"
#include "tests/chat/tool_calls/answer_fixture.h"
#include "tests/support/paths.h"
#include "tests/tokenizer/tokenizer_folder.h"

namespace reprise {
namespace {

using Json = nlohmann::json;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
const std::string kClockCall = R"(<tool_call>{"name":"clock","arguments":{}}</tool_call>)";

class PlainTextTest : public AnswerFixture {
 protected:
  void SetUp() override {
    offered_ = std::exchange(tools_, {});
    UseCodec("tagged");
  }

  void Continue(const std::string& content, const std::string& reasoning = "") {
    messages_ = {{"user", "Hi"}, {"assistant", content, reasoning}};
    options_.continue_final_message = true;
  }

  // As Read, but also for a request that has no grammar.
  std::string Decoded(std::string_view answer) const {
    const DecodedText out = Decode(Encode(answer));
    return Cat("(", out.reasoning, ")", out.text);
  }

  std::vector<Tool> offered_;
};

TEST_P(PlainTextTest, ARegexAllowsWhatPythonMatchesInFull) {
  const Json expected = ReadJsonObject(SourcePath("tests/chat/data/patterns.json")).value();
  ASSERT_EQ(expected["patterns"].size(), 10);
  for (const Json& row : expected["patterns"]) {
    regex_ = row[0];
    for (const Json& each : expected["texts"]) {
      const std::string text = each;
      const bool matches = std::find(row[1].begin(), row[1].end(), each) != row[1].end();
      EXPECT_EQ(Read(EncodeAsOrdinaryTokens(text)), matches ? text : kRefused) << regex_;
      EXPECT_EQ(Read(Encode("<think>\nHm.\n</think>\n\n" + text)),
                matches ? "(Hm.)" + text : kRefused)
          << regex_;
    }
  }
}

TEST_P(PlainTextTest, ChoicesAreTakenLiterally) {
  choices_ = {"a.c", "a.c|d", "\"東\"\n", "a.c", ""};
  for (const std::string& choice : choices_) EXPECT_EQ(Read(choice), choice);
  for (const std::string text : {"abc", "d", "a.", " a.c", "a.c\n", "\"a.c\"", "東"}) {
    EXPECT_EQ(Read(text), kRefused) << text;
  }
  EXPECT_EQ(Read(Encode("<think>Hm.</think>\na.c")), "(Hm.)a.c");
}

TEST_P(PlainTextTest, NothingThatTheDecoderDropsCountsAsText) {
  thinking_ = ThinkingBlock::kOpen;
  choices_ = {"\nx"};
  EXPECT_EQ(Read(Encode("</think>\n\n\nx")), "\nx");
  EXPECT_EQ(Read(Encode("</think>\nx")), kRefused);

  choices_.clear();
  regex_ = R"([\s\S]{8,})";
  thinking_ = ThinkingBlock::kMayOpen;
  UseCodec("bare");  // It spells the thinking marks.
  EXPECT_EQ(Read(" <think>only thoughts"), kRefused);
  EXPECT_EQ(Read("<think>Hm.</think>12345678"), "(Hm.)12345678");
  EXPECT_EQ(Read("<thin ice"), "<thin ice");
}

TEST_P(PlainTextTest, TheSpaceThatSentencePieceDropsDoesNotCount) {
  UseCodec(TextCodec::Load(TokenizerDataPath("mistral_style")).value());
  const auto read = [&](std::string_view text) {
    Tokens tokens;
    for (const char byte : text) {
      int32_t token = 0;
      while (codec_->TokenBytes(token) != std::string(1, byte)) ++token;
      tokens.push_back(token);
    }
    return Read(tokens);
  };
  choices_ = {"a", " b"};
  EXPECT_EQ(read("a"), "a");
  EXPECT_EQ(read(" a"), "a");
  EXPECT_EQ(read("  b"), " b");
  EXPECT_EQ(read(" b"), kRefused);
  Continue("a");
  choices_ = {"a b"};
  EXPECT_EQ(read(" b"), " b");
}

TEST_P(PlainTextTest, WithToolsTheAnswerIsTheTextOrCalls) {
  tools_ = offered_;
  regex_ = ".{3,}";
  EXPECT_EQ(Read(kClockCall), "[clock {}]");
  EXPECT_EQ(Read(" <tool"), " <tool");
  EXPECT_EQ(Read("no"), kRefused);
  EXPECT_EQ(Read(" <tool_call>, unfinished"), kRefused);
  EXPECT_EQ(Read(EncodeAsOrdinaryTokens("a" + kClockCall)), "a" + kClockCall);
}

TEST_P(PlainTextTest, AFaultyRegexIsRefusedByField) {
  for (const char* pattern : {"(", "a)|(b", R"((a)\1)", "a{2,1}"}) {
    regex_ = pattern;
    EXPECT_TRUE(FailsWith(StartMatcher(), kInvalid, "regex: ")) << pattern;
  }
  regex_ = "a^";
  EXPECT_TRUE(FailsWith(StartMatcher(), kInvalid, "regex: no text matches"));
}

TEST_P(PlainTextTest, AConstraintHoldsForTheWholeOfAContinuedMessage) {
  schema_ = R"({"properties": {"a": {"type": "integer"}}, "required": ["a"]})";
  Continue(R"({"a": 1)");
  EXPECT_EQ(Read("2}"), "2}");
  EXPECT_EQ(Read(R"({"a": 1})"), kRefused);
  Continue("Here is JSON: {");
  EXPECT_TRUE(FailsWith(StartMatcher(), kInvalid, "meets the request's json_schema starts with"));

  schema_.clear();
  regex_ = "Total: [0-9]+";
  UseCodec("tagged", "{% for m in messages %}{{ m.content | trim }};{% endfor %}");
  Continue("Total: ");
  EXPECT_EQ(Read("42"), "42");
  EXPECT_EQ(Read(" 42"), kRefused) << "the client's text has the space that the template trims";
}

TEST_P(PlainTextTest, OnlyWhatIsAddedToAMessageIsOutput) {
  tools_ = offered_;
  stop_ = {"cat"};
  for (const std::string given : {"The cat ", " ", "1 <", "<t", "<tool_"}) {
    Continue(given);
    EXPECT_EQ(Read("x"), "x") << given;
    EXPECT_EQ(Read(""), "") << given;
  }
  Continue("The c");
  EXPECT_EQ(Read("at and a cat"), "at and a ");
  for (size_t cut = 0; cut <= kClockCall.size(); ++cut) {
    Continue("So " + kClockCall.substr(0, cut));
    EXPECT_EQ(Read(kClockCall.substr(cut)), "[clock {}]") << cut;
  }
}

TEST_P(PlainTextTest, OnlyTheLast80SpacesBeforeACallAreDropped) {
  tools_ = offered_;
  const std::string spaces(200, ' ');
  EXPECT_EQ(Read(Cat("a", spaces, "<tool b", spaces, kClockCall)),
            Cat("a", spaces, "<tool b", spaces.substr(80), "[clock {}]"));
  Continue(spaces);
  EXPECT_EQ(NewDecoder().kept_bytes(), 0);
  EXPECT_EQ(Read(" b"), " b");
  EXPECT_EQ(Read(" " + kClockCall), "[clock {}]");
}

TEST_P(PlainTextTest, ADecoderWithANewSeedGivesThatSeedsIds) {
  tools_ = offered_;
  const std::string calls = kClockCall + kClockCall + kClockCall;
  for (size_t cut = 0; cut <= calls.size(); cut += 3) {
    Continue(calls.substr(0, cut));
    const Tokens rest = EncodeAsOrdinaryTokens(calls.substr(cut));
    seed_ = 1;
    OutputDecoder decoder = NewDecoder();
    decoder.SetSeed(seed_ = 2);
    DecodedText out;
    for (const int32_t token : rest) decoder.Add(token, out);
    decoder.Finish(out);
    const DecodedText expected = Decode(rest);
    ASSERT_EQ(out.tool_calls.size(), 3);
    EXPECT_EQ(out.tool_calls, expected.tool_calls) << cut;
    EXPECT_TRUE(out.call_pieces == expected.call_pieces) << cut;
  }
}

TEST_P(PlainTextTest, ThinkingGoesOnFromWhereTheMessageLeavesIt) {
  UseCodec(TextCodec::Load(TokenizerDataPath("qwen_style")).value());
  Continue("", "Let me");
  EXPECT_EQ(Decoded("\nsee.\n</think>\n\nHi"), "(\nsee.)Hi");
  regex_ = "Hi+";
  EXPECT_EQ(Read(Encode(" see.</think>Hii")), "( see.)Hii");
  for (const auto& [content, reasoning] : {std::pair("H", "Hm."), {"<think>Hm.</think>\nH", ""}}) {
    Continue(content, reasoning);
    EXPECT_EQ(Read("ii"), "ii") << content;
  }
  regex_.clear();
  Continue("<think>");  // The model has a token for the mark, so this is only text.
  EXPECT_EQ(Decoded("a"), "()a");

  UseCodec("bare", "{# <think> #}{% for m in messages %}{{ m.content }};{% endfor %}");
  Continue("<think>Hm.</thi");
  EXPECT_EQ(Decoded("nk>Hi"), "()Hi");
  EXPECT_EQ(Decoded("s"), "(s)");
  Continue(" <thi");
  EXPECT_EQ(Decoded("nk>a</think>b"), "(a)b");
  EXPECT_EQ(Decoded("s"), "()s");
}

TEST_P(PlainTextTest, TheTemplateDecidesWhetherContentHoldsReasoning) {
  choices_ = {"yes"};
  UseCodec(TextCodec::Load(TokenizerDataPath("qwen_style")).value());
  Continue("ye", "no");
  const Tokens with_reasoning = NewPrompt().tokens;
  Continue("no</think>ye");
  EXPECT_EQ(NewPrompt().tokens, with_reasoning);
  EXPECT_EQ(Read("s"), "s");

  UseCodec("tagged", "{% for m in messages %}{{ m.content }};{% endfor %}");
  EXPECT_TRUE(FailsWith(StartMatcher(), kInvalid, "meets the request's choices starts with"));
}

INSTANTIATE_TEST_SUITE_P(CallMarks, PlainTextTest, testing::Values(CallMarks::kAdded),
                         CallMarksName);

}  // namespace
}  // namespace reprise
