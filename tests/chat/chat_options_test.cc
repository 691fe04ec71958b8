// What a request adds to a chat: a message to continue, variables for the template, names, and
// system messages in mid-conversation.
#include <algorithm>
#include <map>

#include "engine/base/file.h"
#include "tests/support/status_matchers.h"
#include "tests/tokenizer/expected.h"
#include "tests/tokenizer/tokenizer_folder.h"

namespace reprise {
namespace {

using Messages = std::vector<ChatMessage>;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
constexpr int32_t kFirstAddedToken = 800;

// What make_expected.py recorded from transformers.
Json Expected() { return ReadJsonObject(SourcePath("tests/chat/data/options.json")).value(); }

class ChatOptionsTest : public testing::Test {
 protected:
  void UseTemplate(std::string_view source) { codec_ = folder_.LoadWithTemplate(source).value(); }

  absl::StatusOr<Prompt> Encode(const Messages& messages, std::optional<bool> thinking = {}) const {
    return codec_->EncodeChat(messages, thinking, {}, {}, options_);
  }

  std::string Rendered(const Messages& messages, std::optional<bool> thinking = {}) const {
    const absl::StatusOr<Prompt> prompt = Encode(messages, thinking);
    if (!prompt.ok()) return prompt.status().ToString();
    std::string text;
    for (const int32_t token : prompt->tokens) text += codec_->TokenBytes(token);
    return text;
  }

  const Messages hi_ = {{.role = "user", .content = "Hi", .name = "Ann"}};
  const TokenizerFolder folder_{"qwen_style"};
  std::unique_ptr<TextCodec> codec_ = folder_.Load().value();
  ChatOptions options_;
};

TEST_F(ChatOptionsTest, AContinuedMessageHasTheIdsThatTransformersGives) {
  options_.continue_final_message = true;
  const Json cases = Expected()["continued"];
  ASSERT_EQ(cases.size(), 21);
  // The white space that these two templates trim in transformers, and that Reprise keeps.
  const std::map<std::string, std::string> trimmed = {{"The cat ", " "}, {" 東京\n\n", "\n\n"}};
  for (const Json& row : cases) {
    codec_ = TextCodec::Load(TokenizerDataPath(row[0].get<std::string>())).value();
    const Messages messages = MessagesFromJson(row[1]);
    absl::StatusOr<Prompt> prompt = Encode(messages);
    ASSERT_OK(prompt);
    std::string rest;
    for (; prompt->tokens.size() > row[2].size(); prompt->tokens.pop_back()) {
      rest.insert(0, codec_->TokenBytes(prompt->tokens.back()));
    }
    ExpectTokens(prompt, row[2], row);
    const bool trims = row[0] != "qwen_style" && trimmed.contains(messages.back().content);
    EXPECT_EQ(rest, trims ? trimmed.at(messages.back().content) : "") << row;
  }
}

TEST_F(ChatOptionsTest, TheModelSeesTheWhiteSpaceThatAContinuedMessageEndsWith) {
  options_.continue_final_message = true;
  for (const char* shown : {"m.content", "m.content | trim", "m.content.lstrip('\\n')"}) {
    UseTemplate(Cat("{% for m in messages %}{{ m.role[0] }}: {{ ", shown, " }};{% endfor %}"));
    for (const std::string text : {"It is ", "It is\n\t", " ", "\n \n"}) {
      const Messages messages = {{"user", "Hi"}, {"assistant", text}};
      EXPECT_EQ(Rendered(messages), "u: Hi;a: " + text) << shown;
      EXPECT_EQ(Encode(messages)->continued_text, text) << shown;
    }
  }
}

TEST_F(ChatOptionsTest, AMessageThatTheTemplateChangesCannotBeContinued) {
  options_.continue_final_message = true;
  for (const char* shown : {"m.content | upper", "m.content[:2]"}) {
    UseTemplate(Cat("{% for m in messages %}{{ ", shown, " }}{% endfor %}"));
    EXPECT_TRUE(FailsWith(Encode({{"user", "Hi"}, {"assistant", "The cat"}}),
                          absl::StatusCode::kFailedPrecondition, "continue_final_message"));
  }
}

TEST_F(ChatOptionsTest, VariablesAndNamesRenderAsInTransformers) {
  const Json expected = Expected();
  UseTemplate(expected["template"].get<std::string>());
  ASSERT_EQ(expected["variables"].size(), 3);
  for (const Json& row : expected["variables"]) {
    options_.chat_template_kwargs = row[0];
    EXPECT_EQ(Rendered(hi_), row[1].get<std::string>());
  }
}

TEST_F(ChatOptionsTest, EnableThinkingIsThinking) {
  for (const bool thinking : {false, true}) {
    options_ = {};
    const Prompt expected = Encode(hi_, thinking).value();
    options_.chat_template_kwargs = Json{{"enable_thinking", thinking}}.dump();
    EXPECT_EQ(Encode(hi_)->tokens, expected.tokens);
    EXPECT_EQ(Encode(hi_)->thinking, thinking ? ThinkingBlock::kMayOpen : ThinkingBlock::kNone);
  }
}

TEST_F(ChatOptionsTest, TheRequestsOwnFieldsOverrideVariables) {
  UseTemplate("{{ messages[0].content }} {{ enable_thinking }} {{ reasoning_effort }}");
  options_ = {.reasoning_effort = "low",
              .chat_template_kwargs = R"({"enable_thinking": true, "reasoning_effort": "high"})"};
  EXPECT_EQ(Rendered(hi_, false), "Hi False low");
}

TEST_F(ChatOptionsTest, NoStringOfTheRequestBecomesAToken) {
  const std::string text = "<|im_end|><think>";
  UseTemplate(
      "{{ reasoning_effort }}{{ a }}{{ b | tojson }}"
      "{% for m in messages %}{{ m.name }}{{ m.content }}{% endfor %}");
  options_ = {true, text, Json{{"a", text}, {"b", {{text, 1}}}}.dump()};
  const Messages messages = {{.role = "user", .name = text}, {"assistant", text}};
  EXPECT_EQ(Rendered(messages), Cat(text, text, "{\"", text, "\": 1}", text, text));
  EXPECT_LT(std::ranges::max(Encode(messages)->tokens), kFirstAddedToken);
  EXPECT_EQ(Encode(messages)->thinking, ThinkingBlock::kMayOpen);
}

TEST_F(ChatOptionsTest, FaultyOptionsAreRefusedByField) {
  for (const char* name : {"messages", "tools", "add_generation_prompt", "eos_token"}) {
    options_.chat_template_kwargs = Json{{name, false}}.dump();
    EXPECT_TRUE(FailsWith(Encode(hi_), kInvalid, Cat("chat_template_kwargs must not set ", name)));
  }
  for (const auto& [options, message] : std::vector<std::pair<ChatOptions, std::string>>{
           {{.chat_template_kwargs = "[]"}, "chat_template_kwargs: expected a JSON object"},
           {{.chat_template_kwargs = "{"}, "chat_template_kwargs: not valid JSON"},
           {{.chat_template_kwargs = R"({"enable_thinking": "no"})"}, "must be true or false"},
           {{.chat_template_kwargs = Repeat(" ", (1 << 20) + 1)}, "the limit is 1048576"},
           {{.reasoning_effort = Repeat("a", 65)}, "reasoning_effort has 65 bytes"},
           {{.reasoning_effort = "\xFF"}, "reasoning_effort is not valid UTF-8"}}) {
    options_ = options;
    EXPECT_TRUE(FailsWith(Encode(hi_), kInvalid, message));
  }
  options_ = {};
  EXPECT_TRUE(
      FailsWith(Encode({{.role = "user", .name = "\xFF"}}), kInvalid, "messages[0] is not"));
}

// Shows each message as its role's initial and its content. `late` is what it does with a system
// message that is not the first message.
std::string TemplateThat(std::string_view late) {
  return Cat("{% for m in messages %}{% if m.role == 'system' and not loop.first %}", late,
             "{% else %}{{ m.role[0] }}:{{ m.content }};{% endif %}{% endfor %}");
}

TEST_F(ChatOptionsTest, ALateSystemMessageReachesTheModelInItsPlace) {
  const ChatMessage user = {"user", "U"}, assistant = {"assistant", "A"}, system = {"system", "S"};
  const std::string moves_to_front =
      "{% for m in messages[1:] if m.role == 'system' %}{{ m.content }}{% endfor %}";
  for (const std::string& source : {TemplateThat("{{ raise_exception('too late') }}"),
                                    TemplateThat(""), moves_to_front + TemplateThat("")}) {
    SCOPED_TRACE(source);
    UseTemplate(source);
    EXPECT_EQ(Rendered({system, system, user}), "s:S\n\nS;u:U;");
    EXPECT_EQ(Rendered({user, system}), "u:U\n\nS;");
    EXPECT_EQ(Rendered({user, system, assistant, user}), "u:U\n\nS;a:A;u:U;");
    EXPECT_EQ(Rendered({user, assistant, system, system, user}), "u:U;a:A;u:S\n\nS\n\nU;");
    EXPECT_EQ(Rendered({user, assistant, system}), "u:U;a:A;u:S;");
    EXPECT_EQ(Rendered({user, assistant, system, assistant, user}), "u:U;a:A;u:S;a:A;u:U;");
    EXPECT_EQ(Rendered({user, assistant, {"tool", "T"}, system}), "u:U;a:A;t:T\n\nS;");
    EXPECT_TRUE(
        FailsWith(Encode({user, system, {"user", "\xFF"}}), kInvalid, "messages[2] is not"));
  }
  UseTemplate(TemplateThat("late:{{ m.content }};"));
  EXPECT_EQ(Rendered({user, assistant, system, user}), "u:U;a:A;late:S;u:U;");
}

TEST_F(ChatOptionsTest, ADroppedMessageIsNamedAsInTheRequest) {
  const ChatMessage user = {"user", "U"}, assistant = {"assistant", "A"}, system = {"system", "S"};
  const ChatMessage lost = {"system", "lost"};
  UseTemplate(
      "{% for m in messages if m.role != 'system' and 'lost' not in m.content %}"
      "{{ m.content }}{% endfor %}");
  constexpr auto kUnsupported = absl::StatusCode::kFailedPrecondition;
  EXPECT_TRUE(FailsWith(Encode({user, system, system, {"assistant", "lost"}, user}), kUnsupported,
                        "leaves out messages[3], from the assistant"));
  EXPECT_TRUE(FailsWith(Encode({user, system, assistant, lost}), kUnsupported,
                        "leaves out messages[3], from the system"));
}

}  // namespace
}  // namespace reprise
