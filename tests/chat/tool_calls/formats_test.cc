// Each format of calls: the answers that its grammar allows, the calls that are read from them, and
// how those are streamed. The answers are written out as the models' own templates render them.
#include <regex>
#include <set>

#include "engine/base/utf8.h"
#include "nlohmann/json.hpp"
#include "tests/chat/tool_calls/answer_fixture.h"

namespace reprise {
namespace {

using Json = nlohmann::json;

struct Example {
  const char* name;
  std::string one;  // A call of weather.
  std::string two;  // That, and a call of clock.
};

const std::string kWeather = R"({"name": "weather", "arguments": {"city": "東京"}})";
const std::string kClock = R"({"name": "clock", "arguments": {}})";
const std::string kXmlWeather =
    "<tool_call>\n<function=weather>\n<parameter=city>\n東京\n</parameter>\n</function>\n"
    "</tool_call>";
const std::string kNamedWeather = R"([TOOL_CALLS]weather[ARGS]{"city": "東京"})";
const std::string kReadWeather = R"([weather {"city": "東京"}])";

std::vector<Example> Examples() {
  const std::string tagged = Cat("<tool_call>\n", kWeather, "\n</tool_call>");
  return {
      {"tagged", tagged, Cat(tagged, "\n<tool_call>\n", kClock, "\n</tool_call>")},
      {"smollm2", Cat("<tool_call>[", kWeather, "]</tool_call>"),
       Cat("<tool_call>[\n", kWeather, ",\n", kClock, "\n]</tool_call>")},
      {"xml", kXmlWeather,
       kXmlWeather + "\n<tool_call>\n<function=clock>\n</function>\n</tool_call>"},
      {"mistral_list", Cat("[TOOL_CALLS] [", kWeather, "]"),
       R"([TOOL_CALLS][{"name": "weather", "arguments": {"city": "東京"}, "id": "a1B2c3D4e"}, )"
       R"({"name": "clock", "arguments": {}, "id": "000000000"}])"},
      {"mistral_named", kNamedWeather,
       kNamedWeather + "[TOOL_CALLS]clock[CALL_ID]a1B2c3D4e[ARGS]{}"},
      {"granite", Cat("<|tool_call|>[", kWeather, "]"),
       Cat("<tool_call>[", kWeather, ", ", kClock, "]")},
  };
}

class FormatsTest : public AnswerFixture {
 protected:
  // The arguments of an XML call with these parameters, or kRefused.
  std::string XmlArguments(const std::vector<std::pair<std::string, std::string>>& parameters) {
    std::string call = "<tool_call>\n<function=f>\n";
    for (const auto& [name, value] : parameters) {
      call += Cat("<parameter=", name, ">\n", value, "\n</parameter>\n");
    }
    const std::string read = Read(EncodeAsOrdinaryTokens(call + "</function>\n</tool_call>"));
    return read == kRefused ? read : read.substr(3, read.size() - 4);
  }
};

TEST_P(FormatsTest, CallsAreTakenOutOfTheText) {
  for (const auto& [name, one, two] : Examples()) {
    SCOPED_TRACE(name);
    UseCodec(name);
    EXPECT_EQ(Read(one), kReadWeather);
    EXPECT_EQ(Read("Let me see.\n" + two + "\n"), "Let me see." + kReadWeather + "[clock {}]");
    EXPECT_EQ(Read("[1] <b>" + kWeather), "[1] <b>" + kWeather);
    EXPECT_EQ(Read(ReplaceFirst(one, "weather", "news")), kRefused);
    EXPECT_EQ(Read(ReplaceFirst(one, "city", "town")), kRefused);
    EXPECT_EQ(Read(ReplaceFirst(one, "東京", std::string(41, 'x'))), kRefused);
    EXPECT_EQ(Read(one.substr(0, one.size() - 1)), kRefused);
  }
}

TEST_P(FormatsTest, TheRequestChoosesHowManyCallsThereAre) {
  for (const auto& [name, one, two] : Examples()) {
    SCOPED_TRACE(name);
    UseCodec(name);
    for (const ToolChoice choice : {ToolChoice::kAuto, ToolChoice::kRequired, ToolChoice::kNone}) {
      choice_ = choice;
      const bool may_call = choice != ToolChoice::kNone;
      single_call_ = false;
      EXPECT_EQ(Read(Encode(two)) != kRefused, may_call);
      single_call_ = true;
      EXPECT_EQ(Read(Encode(one)), may_call ? kReadWeather : kRefused);
      EXPECT_EQ(Read(Encode(two)), kRefused);
      EXPECT_EQ(Read(Encode(one + " Done.")), kRefused);
      EXPECT_EQ(Read(Encode("No.")), choice == ToolChoice::kRequired ? kRefused : "No.");
    }
  }
}

TEST_P(FormatsTest, ACallIsStreamedAsItIsWritten) {
  for (const auto& [name, one, two] : Examples()) {
    SCOPED_TRACE(name);
    UseCodec(name);
    OutputDecoder decoder = NewDecoder();
    std::vector<ToolCall> joined, whole;
    size_t pieces = 0;
    for (const char byte : two) {
      DecodedText out;
      decoder.Add(EncodeAsOrdinaryTokens({&byte, 1}).at(0), out);
      for (const CallPiece& piece : out.call_pieces) {
        EXPECT_TRUE(IsUtf8(piece.arguments));
        EXPECT_EQ(piece.id.empty(), piece.name.empty());
        if (!piece.id.empty()) joined.push_back({piece.id, piece.name});
        ASSERT_EQ(joined.size(), whole.size() + 1);
        joined.back().arguments += piece.arguments;
        pieces += piece.arguments == "東" || piece.arguments == "京";
      }
      whole.insert(whole.end(), out.tool_calls.begin(), out.tool_calls.end());
    }
    EXPECT_EQ(pieces, 2) << "each character of a string comes at once";
    ASSERT_EQ(whole.size(), 2);
    EXPECT_EQ(joined, whole);
    EXPECT_NE(whole[0].id, whole[1].id);
    const bool is_mistral = std::string_view(name).starts_with("mistral");
    EXPECT_TRUE(std::regex_match(whole[0].id,
                                 std::regex(is_mistral ? "[a-zA-Z0-9]{9}" : "call_[0-9a-f]{16}")));
  }
}

TEST_P(FormatsTest, WhatMayBeADocumentIsNotStreamedAsACall) {
  UseCodec("bare");
  const Tokens start = Encode(R"({"name": "weather", "parameters": {"city": "Par)");
  EXPECT_EQ(Decode(start, AnswerEnd::kCutOff).call_pieces.at(0).arguments, R"({"city": "Par)");
  schema_ = R"({"type": "object"})";
  EXPECT_TRUE(Decode(start, AnswerEnd::kCutOff).call_pieces.empty());
}

TEST_P(FormatsTest, ACallMayFollowOrEndTheThinking) {
  thinking_ = ThinkingBlock::kOpen;
  choice_ = ToolChoice::kRequired;
  for (const auto& [name, one, two] : Examples()) {
    SCOPED_TRACE(name);
    UseCodec(name);
    EXPECT_EQ(Read(Encode("Hm.\n</think>\n\n" + one)), "(Hm.)" + kReadWeather);
    EXPECT_EQ(Read(Encode("Hm.\n" + one)),
              std::string_view(name) == "mistral_named" ? Cat(kRefused) : "(Hm.)" + kReadWeather);
  }
}

TEST_P(FormatsTest, AListMayBeEmptyOnlyIfTextIsAllowed) {
  UseCodec("smollm2");
  EXPECT_EQ(Read("<tool_call>[]</tool_call>\n"), "");
  EXPECT_EQ(Read("<tool_call>[]</tool_call>No tool fits."), "No tool fits.");
  EXPECT_EQ(Read(Cat("<tool_call>[", kClock, ",]</tool_call>")), kRefused);
  choice_ = ToolChoice::kRequired;
  EXPECT_EQ(Read("<tool_call>[]</tool_call>"), kRefused);
}

TEST_P(FormatsTest, ANameThatMistralsMarksWouldCutShortIsRefused) {
  UseCodec("mistral_named");
  tools_[1].name = "a[0]";
  EXPECT_TRUE(FailsWith(StartMatcher(), absl::StatusCode::kInvalidArgument, "tools[1].name must"));
}

TEST_P(FormatsTest, TheSchemaTypesXmlValues) {
  UseCodec("xml");
  tools_ = {{"f", "", R"({"properties": {
      "text": {"type": "string"}, "count": {"type": "integer", "maximum": 20},
      "flag": {"type": "boolean"}, "unit": {"enum": ["C", "1"]}, "any": {},
      "note": {"type": ["string", "null"]}, "list": {"items": {"type": "number"}, "type": "array"},
      "code": {"type": "string", "pattern": "^[a-z]+$", "minLength": 2}}})"}};
  for (const auto& [name, value, json] : std::vector<std::array<std::string, 3>>{
           {"text", "12", R"("12")"},
           {"text", "", R"("")"},
           {"text", "\n a\"b\\\t\x01\n", R"("\n a\"b\\\t\u0001\n")"},
           {"text", "a</parameter>\n</param\n</function>",
            R"("a</parameter>\n</param\n</function>")"},
           {"count", "12", "12"},
           {"count", "21", ""},
           {"count", "twelve", ""},
           {"flag", "True", "true"},
           {"flag", "false", "false"},
           {"flag", "None", ""},
           {"unit", "1", R"("1")"},
           {"unit", R"("C")", ""},
           {"note", "None", "null"},
           {"note", "null", "null"},
           {"note", "Nonesuch", R"("Nonesuch")"},
           {"note", "[12]", R"("[12]")"},
           {"note", "12", R"("12")"},
           {"any", "-1.5e3", "-1.5e3"},
           {"any", "007", R"("007")"},
           {"any", "1 cat", R"("1 cat")"},
           {"any", R"({"a": "\n</parameter>"})", R"({"a": "\n</parameter>"})"},
           {"any", "[not JSON", ""},
           {"list", "[1,\n 2.5]", "[1,\n 2.5]"},
           {"list", R"(["1"])", ""},
           {"code", "ab", R"("ab")"},
           {"code", "a", ""},
           {"code", "aB", ""},
           {"other", "1", ""}}) {
    EXPECT_EQ(XmlArguments({{name, value}}),
              json.empty() ? Cat(kRefused) : Cat("{\"", name, "\": ", json, "}"))
        << name << " " << value;
  }
  EXPECT_EQ(Read("<function=f>\n<parameter=text>\n</parameter>\n</function>\n</tool_call>"),
            R"([f {"text": ""}])");
}

TEST_P(FormatsTest, AnXmlValueWithAPointOrAnExponentIsNoInteger) {
  UseCodec("xml");
  tools_ = {{"f", "", R"({"properties": {
      "integer": {"type": ["string", "integer"]}, "number": {"type": ["string", "number"]},
      "whole": {"enum": ["1.5", 1, "2"]}, "mixed": {"enum": ["1.5", 2.5]},
      "either": {"anyOf": [{"const": "1"}, {"type": "integer"}]}}})"}};
  for (const auto& [name, value, json] :
       std::vector<std::array<std::string, 3>>{{"integer", "-12", "-12"},
                                               {"integer", "1.5", R"("1.5")"},
                                               {"integer", "1.0", R"("1.0")"},
                                               {"integer", "1e5", R"("1e5")"},
                                               {"integer", "1E5", R"("1E5")"},
                                               {"number", "1.0", "1.0"},
                                               {"number", "1e5", "1e5"},
                                               {"whole", "1.5", R"("1.5")"},
                                               {"whole", "1", "1"},
                                               {"whole", "1.0", ""},
                                               {"whole", "2", ""},
                                               {"mixed", "2.5", "2.5"},
                                               {"mixed", "1.5", ""},
                                               {"either", "1", "1"}}) {
    EXPECT_EQ(XmlArguments({{name, value}}),
              json.empty() ? Cat(kRefused) : Cat("{\"", name, "\": ", json, "}"))
        << name << " " << value;
  }
}

TEST_P(FormatsTest, XmlParametersComeOnceInAnyOrder) {
  UseCodec("xml");
  tools_ = {{"f", "", R"({"properties": {"a": {}, "b": {}, "c": {}, "d": {}},
                          "required": ["a", "b"], "maxProperties": 3})"}};
  EXPECT_EQ(XmlArguments({{"b", "1"}, {"c", "x"}, {"a", "2"}}), R"({"b": 1, "c": "x", "a": 2})");
  EXPECT_EQ(XmlArguments({{"a", "1"}, {"c", "1"}}), kRefused);
  EXPECT_EQ(XmlArguments({{"a", "1"}, {"b", "1"}, {"a", "1"}}), kRefused);
  EXPECT_EQ(XmlArguments({{"a", "1"}, {"b", "1"}, {"c", "1"}, {"d", "1"}}), kRefused);

  tools_[0].parameters = R"({"anyOf": [
      {"properties": {"a": {"const": "x"}, "b": {"type": "string"}}, "required": ["a", "b"]},
      {"properties": {"a": {"const": "y"}, "b": {"type": "integer"}}, "required": ["a", "b"]}]})";
  EXPECT_EQ(XmlArguments({{"a", "y"}, {"b", "1"}}), R"({"a": "y", "b": 1})");
  EXPECT_EQ(XmlArguments({{"a", "x"}, {"b", "one"}}), R"({"a": "x", "b": "one"})");
  EXPECT_EQ(XmlArguments({{"a", "x"}, {"b", "1"}}), kRefused) << "it would be read as a number";

  tools_[0].parameters = R"({"minProperties": 1})";
  EXPECT_TRUE(FailsWith(StartMatcher(), absl::StatusCode::kInvalidArgument,
                        "tools[0].parameters: #: no object meets this schema in this model's XML"));
}

TEST_P(FormatsTest, AnXmlMaskAllowsExactlyTheTokensThatAreAccepted) {
  UseCodec("xml");
  tools_[0].parameters = R"({"properties": {"city": {"type": ["string", "null"], "minLength": 2,
      "maxLength": 30}, "days": {"type": "array", "uniqueItems": true}}})";
  Matcher matcher = StartMatcher().value().value();
  std::vector<uint32_t> mask((codec_->vocab_size() + 31) / 32);
  for (const int32_t next : EncodeAsOrdinaryTokens(ReplaceFirst(
           kXmlWeather, "東京", "\"東\\\n</param the\n</parameter>\n<parameter=days>\n[1, 12]"))) {
    ASSERT_OK(matcher.FillMask(mask));
    for (int32_t token = 0; token < codec_->vocab_size(); ++token) {
      ASSERT_EQ((mask[token / 32] >> (token % 32) & 1) != 0, Matcher(matcher).Accept(token));
    }
    ASSERT_TRUE(matcher.Accept(next));
  }
}

TEST_P(FormatsTest, WhateverTheGrammarAllowsIsReadAsValidCalls) {
  choice_ = ToolChoice::kRequired;
  thinking_ = ThinkingBlock::kNone;
  tools_[0].parameters = R"({"required": ["city"], "additionalProperties": false, "properties": {
      "city": {"type": ["string", "null"], "maxLength": 4}, "days": {"enum": [1, "1", true, [2]]}}})";
  for (const Example& example : Examples()) {
    SCOPED_TRACE(example.name);
    UseCodec(example.name);
    std::set<std::string> called;
    for (int i = 0; i < 12; ++i) {
      const DecodedText out = Decode(RandomAllowedAnswer());
      EXPECT_EQ(out.text, "");
      EXPECT_FALSE(out.tool_calls.empty());
      for (const ToolCall& call : out.tool_calls) {
        called.insert(call.name);
        const Json arguments = Json::parse(call.arguments);
        ASSERT_EQ(arguments.empty(), call.name == "clock");
        if (arguments.empty()) continue;
        const Json& city = arguments.at("city");
        EXPECT_TRUE(city.is_null() || std::ranges::count_if(city.get<std::string>(), [](char c) {
                                        return !IsContinuationByte(c);
                                      }) <= 4);
        const Json days = Json::parse(R"([1, "1", true, [2]])");
        EXPECT_NE(std::find(days.begin(), days.end(), arguments.value("days", Json(1))),
                  days.end());
      }
    }
    EXPECT_EQ(called, (std::set<std::string>{"clock", "weather"}));
  }
}

INSTANTIATE_TEST_SUITE_P(CallMarks, FormatsTest,
                         testing::Values(CallMarks::kSpelled, CallMarks::kAdded,
                                         CallMarks::kSpecial),
                         CallMarksName);

}  // namespace
}  // namespace reprise
