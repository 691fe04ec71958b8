// Chat templates: rendering as transformers does, keeping a request's text from becoming added
// tokens, errors, limits, and the thinking block.
#include <algorithm>
#include <array>
#include <ctime>

#include "engine/base/file.h"
#include "engine/chat/chat_template.h"
#include "engine/chat/text_codec.h"
#include "tests/support/paths.h"
#include "tests/support/status_matchers.h"
#include "tests/tokenizer/expected.h"
#include "tests/tokenizer/tokenizer_folder.h"

namespace reprise {
namespace {

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
constexpr auto kUnsupported = absl::StatusCode::kFailedPrecondition;

// What make_expected.py recorded from transformers.
Json ExpectedOfTemplates() {
  return ReadJsonObject(SourcePath("tests/chat/data/templates.json")).value();
}

TEST(ChatTemplateAgainstTransformers, RendersTheSameText) {
  const std::vector<ChatMessage> messages =
      MessagesFromJson(ReadTokenizerData("inputs")["chats"][1]);
  const Json cases = ExpectedOfTemplates()["cases"];
  ASSERT_FALSE(cases.empty());
  for (const Json& row : cases) {
    const std::string source = row[0];
    const auto parsed = ChatTemplate::Parse(source, {{"bos_token", "<|begin_of_text|>"}});
    const auto text = parsed.ok() ? (*parsed)->Render(messages, {}) : parsed.status();
    EXPECT_EQ(text.ok() ? text->view() : text.status().ToString(), row[1].get<std::string>())
        << source;
  }
}

TEST(ChatTemplateAgainstTransformers, LeavesOutOldThinkingThatIsSentBackAsContent) {
  ASSERT_OK_AND_ASSIGN(const auto codec, TextCodec::Load(TokenizerDataPath("qwen_style")));
  const Json cases = ExpectedOfTemplates()["old_thinking"];
  ASSERT_FALSE(cases.empty());
  for (const Json& row : cases)
    ExpectTokens(codec->EncodeChat(MessagesFromJson(row[0]), {}), row[1], row[0]);
}

class ChatTemplateTest : public testing::Test {
 protected:
  // Encodes a chat of one message with the template `source`, in which the variable `text` is the
  // message's content.
  absl::StatusOr<Prompt> Encode(std::string_view source, const std::string& content = "Hi",
                                const std::string& role = "user") {
    ASSIGN_OR_RETURN(codec_,
                     folder_.LoadWithTemplate(Cat("{% set text = messages[0].content %}", source)));
    return codec_->EncodeChat({{{role, content}}}, {});
  }

  // The rendered chat, with each end-of-turn token as "#".
  std::string Rendered(const absl::StatusOr<Prompt>& prompt) const {
    if (!prompt.ok()) return prompt.status().ToString();
    std::string text;
    for (const int32_t token : prompt->tokens) {
      text += token == codec_->eos_token() ? "#" : codec_->TokenBytes(token);
    }
    return text;
  }

  const TokenizerFolder folder_{"qwen_style"};
  std::unique_ptr<TextCodec> codec_;
};

TEST_F(ChatTemplateTest, ATokensNameInAMessageStaysTextWhateverTheTemplateDoesToIt) {
  for (const std::string_view expression : {"text",
                                            "text + ''",
                                            "text ~ ''",
                                            "text * 1",
                                            "text[:]",
                                            "text[::-1][::-1]",
                                            "text | trim",
                                            "text.strip('x')",
                                            "text.split()[0]",
                                            "text.split('x')[0]",
                                            "text | list | join",
                                            "'_'.join(text.split('_'))",
                                            "text.replace('_', '_')",
                                            "text | upper | lower",
                                            "(text | tojson)[1:-1]",
                                            "([text] | string)[2:-2]",
                                            "{text: 1} | first",
                                            "echo(text)",
                                            "messages | map(attribute='content') | last",
                                            "strftime_now(text)",
                                            "'<' + text[1:]",
                                            "'{}'.format(text)",
                                            "text.format()",
                                            "'%s' % text",
                                            "text % ()",
                                            "'{:<3}'.format(text)",
                                            "text | title | lower",
                                            "text | indent",
                                            "text | center(1)",
                                            "text | truncate",
                                            "text.rsplit()[0]",
                                            "text.splitlines()[0]",
                                            "text.partition('_') | join",
                                            "[text] | sort | unique | max",
                                            "text[:-1] + '>'"}) {
    const std::string source =
        Cat("{% macro echo(x) %}{{ x }}{% endmacro %}{{ ", expression, " }}<|im_end|>");
    EXPECT_EQ(Rendered(Encode(source, "<|im_end|>")), "<|im_end|>#") << expression;
  }
}

TEST_F(ChatTemplateTest, ATokensNameInTheTemplateBecomesTheTokenWhateverTheTemplateDoesToIt) {
  EXPECT_EQ(Rendered(Encode("{{ (text + eos_token + ' x').split()[0] | trim | tojson }}")),
            "\"Hi#\"");
  EXPECT_EQ(Rendered(Encode("{{ '<|im_' ~ 'end|>' }}{{ text.replace('i', eos_token) }}")), "#H#");
}

TEST_F(ChatTemplateTest, OnlyAStandardRoleCanBePartOfATokensName) {
  folder_.Replace("tokenizer.json", "<|im_end|>", "<|user|>");
  folder_.Replace("tokenizer_config.json", "<|im_end|>", "<|user|>");
  EXPECT_EQ(Rendered(Encode("<|{{ messages[0].role }}|>", "")), "#");
  EXPECT_EQ(Rendered(Encode("{{ messages[0].role }}", "", "<|user|>")), "<|user|>");
}

TEST_F(ChatTemplateTest, AMessageIsNeverRunAsATemplate) {
  EXPECT_EQ(Rendered(Encode("{{ text }}", "{{ 1 + 1 }}{% if")), "{{ 1 + 1 }}{% if");
}

TEST_F(ChatTemplateTest, ErrorsInATemplateAreNamedAndRawPromptsStillWork) {
  const std::vector<std::array<std::string_view, 2>> cases = {
      {"\n\n{% include 'x' %}", "line 3: unsupported tag `include`"},
      {"\n{{ text | wordwrap }}", "line 2: unsupported filter `wordwrap`"},
      {"{{ text is escaped }}", "unsupported test `escaped`"},
      {"{{ text.expandtabs() }}", "unsupported string method `expandtabs`"},
      {"{{ messages.pop() }}", "unsupported list method `pop`"},
      {"{{ lipsum() }}", "unsupported function `lipsum`"},
      {"{{ text | join(between='a') }}", "unsupported argument `between`"},
      {"{{ '{:#x}'.format(1) }}", "unsupported format at `#x`"},
      {"{{ '{} {}'.format(1) }}", "no argument for a field"},
      {"{{ '%s %s' % text }}", "too few values"},
      {"{{ [1, text] | sort }}", "`<` does not apply"},
      {"{{ 2 ** 63 }}", "overflows"},
      {"{% raw %}", "`raw` is not closed"},
      {"{% if text %}", "expected `endif`, found the end"},
      {"{% if text %}{% endfor %}", "expected `endif`, found `endfor`"},
      {"{% endif %}", "found `endif`"},
      {"{% break %}", "outside a loop"},
      {"{{ text", "`{{` is not closed"},
      {"{{ 'text }}", "a string is not closed"},
      {"{# note", "a comment is not closed"},
      {R"({{ '\ud800' }})", "names no character"},
      {"caf\xE9", "not valid UTF-8"},
      {"{{ missing.field }}", "`missing` is undefined"},
      {"{{ text + 1 }}", "`+` does not apply to a string and an integer"},
      {"{{ 1 // 0 }}", "division by zero"},
      {"{{ 9223372036854775807 + 1 }}", "overflows"},
      {"{{ text[::0] }}", "step is 0"},
      {"{% for x in none %}{% endfor %}", "cannot loop over none"},
      {"{% set text.x = 1 %}", "not a namespace"},
      {"{% set a, b = [1] %}", "expected 2 values to unpack"},
  };
  for (const auto& [source, message] : cases) {
    EXPECT_TRUE(FailsWith(Encode(source), kUnsupported, message)) << source;
    EXPECT_EQ(Rendered(codec_->EncodePrompt("raw<|im_end|>")), "raw#");
  }
}

TEST_F(ChatTemplateTest, ATemplateThatWritesNothingIsAnError) {
  EXPECT_TRUE(FailsWith(Encode("{% if tools %}{{ text }}{% endif %}"), kInvalid, "drops"));
  ASSERT_OK_AND_ASSIGN(codec_, folder_.LoadWithTemplate("\n"));
  EXPECT_TRUE(FailsWith(codec_->chat_status(), kUnsupported, "it is empty"));
}

TEST_F(ChatTemplateTest, AMessageThatTheTemplateSkipsIsRefusedByName) {
  for (const std::string role : {"user", "assistant", "tool"}) {
    ASSERT_OK_AND_ASSIGN(codec_, folder_.LoadWithTemplate(
                                     Cat("{% for m in messages if m == messages[0] or m.role != '",
                                         role, "' %}{{ m.content | upper }}{% endfor %}")));
    EXPECT_TRUE(FailsWith(codec_->EncodeChat({{{role, "a"}, {role, "b"}}}, {}), kUnsupported,
                          "leaves out messages[1], "));
    EXPECT_EQ(Rendered(codec_->EncodeChat({{{role, "a"}}}, {})), "A");
  }
}

TEST_F(ChatTemplateTest, ASkippedMessageIsDetectedEvenIfAnotherHasTheSameContent) {
  ASSERT_OK_AND_ASSIGN(codec_, folder_.LoadWithTemplate("{{ messages[-1].content }}"));
  EXPECT_TRUE(FailsWith(codec_->EncodeChat({{{"system", "a"}, {"user", "a"}}}, {}), kUnsupported,
                        "messages[0], from the system"));
  EXPECT_EQ(Rendered(codec_->EncodeChat({{{"system", " "}, {"user", "a"}}}, {})), "a");
}

TEST_F(ChatTemplateTest, AnUnsupportedFilterMattersOnlyWhereItIsReached) {
  EXPECT_EQ(Rendered(Encode("{% if tools %}{{ tools | pprint }}{% endif %}{{ text }}")), "Hi");
}

TEST_F(ChatTemplateTest, ATemplateMayRefuseTheMessages) {
  EXPECT_TRUE(FailsWith(Encode("{{ raise_exception('no ' + text) }}"), kInvalid, "no Hi"));
  const absl::Status status = Encode("{{ raise_exception(text) }}", Repeat("東", 9999)).status();
  EXPECT_LT(status.message().size(), 1000);
  EXPECT_TRUE(IsUtf8(Cat(status.message())));
}

// A template that sets `ns.x` to `expression` again and again.
std::string Iterate(std::string_view expression) {
  return Cat("{% set ns = namespace(x='ab') %}{% for i in range(9999) %}{% set ns.x = ", expression,
             " %}{% endfor %}");
}

TEST_F(ChatTemplateTest, DepthIsBounded) {
  constexpr size_t kDeep = 20'000;
  for (const std::string& source :
       {"{{ " + Repeat("(", kDeep) + " }}", "{{ " + Repeat("[", kDeep) + " }}",
        "{{ " + Repeat("not ", kDeep) + " }}", "{{ 1" + Repeat(" + 1", kDeep) + " }}",
        "{{ text" + Repeat("|trim", kDeep) + " }}", "{{ " + Repeat("1 if 1 else ", kDeep) + "1 }}",
        Repeat("{% if 1 %}", kDeep), Iterate("[ns.x]"),
        std::string("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}")}) {
    EXPECT_TRUE(FailsWith(Encode(source), kUnsupported, "nested more than"))
        << source.substr(0, 40);
  }
}

using SlowChatTemplateTest = ChatTemplateTest;

TEST_F(SlowChatTemplateTest, SizeIsBounded) {
  for (const std::string& source :
       {Iterate("ns.x + ns.x"), Iterate("[ns.x, ns.x]"), std::string("{{ text * 9999999999 }}"),
        std::string("{{ range(9999999999) }}"), std::string("{{ '{:9999999999}'.format(1) }}"),
        std::string("{{ ('{0}' * 9999).format(text) }}"), std::string("{{ [text] * 9999 }}"),
        std::string("{{ ('a\\n' * 9999) | indent(text) }}"),
        std::string("{{ text | map('center', 9999) | list }}"),
        std::string("{{ text.join(range(9999)) }}"),
        std::string("{% for i in range(9999) %}{{ text }}{% endfor %}")}) {
    EXPECT_TRUE(FailsWith(Encode(source, Repeat("a", 9999)), kInvalid, "MiB")) << source;
  }
}

TEST_F(SlowChatTemplateTest, StepsAreBounded) {
  EXPECT_TRUE(
      FailsWith(Encode("{% set all = range(99999) %}{% for i in all %}{{ -1 in all }}{% endfor %}"),
                kInvalid, "steps"));
}

TEST_F(ChatTemplateTest, ValuesThatAFilterReachesThroughANamespaceCountTowardsTheLimits) {
  const auto encode = [&](std::string_view filter) {
    return Encode(Cat("{% set ns = namespace(x=text, d={'k': 1, 'more': text * 99}) %}",
                      "{{ text }}{{ ([ns] * 9999) | ", filter, " is defined }}"),
                  Repeat("a", 9999));
  };
  EXPECT_TRUE(FailsWith(encode("max(attribute='x')"), kInvalid, "MiB"));
  EXPECT_TRUE(FailsWith(encode("selectattr('d.k')"), kInvalid, "steps"));
}

TEST_F(SlowChatTemplateTest, TenThousandMessagesAreWithinTheLimits) {
  ASSERT_OK_AND_ASSIGN(codec_, folder_.Load());
  const std::vector<ChatMessage> messages(10'000, {"user", Repeat("word ", 20)});
  EXPECT_EQ(std::ranges::count(Rendered(codec_->EncodeChat(messages, {})), '#'), 10'000);
}

TEST_F(ChatTemplateTest, StrftimeNowGivesTheLocalDate) {
  const auto today = [] {
    const std::time_t now = std::time(nullptr);
    std::array<char, 32> text;
    return std::string(text.data(),
                       std::strftime(text.data(), text.size(), "%d %b %Y", std::localtime(&now)));
  };
  const std::string before = today();
  const std::string rendered = Rendered(Encode("{{ strftime_now('%d %b %Y') }}", ""));
  EXPECT_TRUE(rendered == before || rendered == today()) << rendered;
}

TEST_F(ChatTemplateTest, ThePromptSaysWhereItLeavesTheThinkingBlock) {
  const auto block = [](const absl::StatusOr<Prompt>& prompt) { return prompt.value().thinking; };
  EXPECT_EQ(block(Encode("{{ text }}")), ThinkingBlock::kMayOpen);
  EXPECT_EQ(block(Encode("{{ text }}<think>\n\n")), ThinkingBlock::kOpen);
  EXPECT_EQ(block(Encode("{{ text }}<think>\n\n</think>\n\n\n")), ThinkingBlock::kNone);
  EXPECT_EQ(block(Encode("<think>a</think>{{ text }}")), ThinkingBlock::kMayOpen);
  EXPECT_EQ(block(Encode("{{ text }}", "<think>")), ThinkingBlock::kMayOpen);
  EXPECT_EQ(block(codec_->EncodePrompt("<think>")), ThinkingBlock::kNone);

  ASSERT_OK_AND_ASSIGN(const auto without_thinking,
                       TextCodec::Load(TokenizerDataPath("llama_style")));
  EXPECT_EQ(block(without_thinking->EncodeChat({{{"user", "Hi"}}}, true)), ThinkingBlock::kNone);
}

TEST_F(ChatTemplateTest, TheTemplateOrTheVocabularyNamesTheMarksOfThinking) {
  EXPECT_EQ(Encode("{{ text }}[THINK]").value().thinking, ThinkingBlock::kOpen);
  EXPECT_EQ(codec_->vocabulary().thinking_marks().close, "[/THINK]");
  EXPECT_FALSE(codec_->vocabulary().has_thinking_tokens());

  folder_.Replace("tokenizer.json", "<think>", "[THINK]");
  folder_.Replace("tokenizer.json", "</think>", "[/THINK]");
  for (const char* source : {"{{ text }}", "{# Not <think> but [THINK]. #}{{ text }}"}) {
    ASSERT_OK_AND_ASSIGN(const Prompt prompt, Encode(source));
    OutputDecoder decoder = codec_->NewDecoder(prompt, {});
    DecodedText out;
    ASSERT_OK_AND_ASSIGN(const Prompt answer, codec_->EncodePrompt("[THINK]Hm.[/THINK]Yes."));
    for (const int32_t token : answer.tokens) decoder.Add(token, out);
    EXPECT_EQ(out.reasoning, "Hm.");
    EXPECT_EQ(out.text, "Yes.");
  }
}

TEST_F(ChatTemplateTest, AGivenTemplateReplacesTheModels) {
  ASSERT_OK_AND_ASSIGN(
      codec_, TextCodec::Load(folder_.path(), "\uFEFF{{ messages[0].content + eos_token }}\r\n"));
  EXPECT_EQ(Rendered(codec_->EncodeChat({{{"user", "Hi"}}}, {})), "Hi#");
  EXPECT_TRUE(FailsWith(TextCodec::BuiltIn(258, "\n{% if"), kInvalid,
                        "the given chat template cannot be used: line 2"));
}

}  // namespace
}  // namespace reprise
