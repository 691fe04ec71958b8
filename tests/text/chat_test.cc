// Chat templates: what stays text, errors, limits, and the thinking block.
#include <algorithm>
#include <array>
#include <ctime>

#include "engine/text/text_codec.h"
#include "tests/support/status_matchers.h"
#include "tests/text/folder.h"

namespace reprise {
namespace {

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
constexpr auto kUnsupported = absl::StatusCode::kFailedPrecondition;

class ChatTest : public testing::Test {
 protected:
  // In `source`, `text` is the content of the one message.
  absl::StatusOr<Prompt> Encode(std::string_view source, const std::string& content = "Hi",
                                const std::string& role = "user") {
    ASSIGN_OR_RETURN(codec_,
                     folder_.LoadWithTemplate(Cat("{% set text = messages[0].content %}", source)));
    return codec_->EncodeChat({{{role, content}}}, {});
  }

  // The rendered chat, with each end-of-turn token as "#".
  std::string Show(const absl::StatusOr<Prompt>& prompt) const {
    if (!prompt.ok()) return prompt.status().ToString();
    std::string text;
    for (const int32_t token : prompt->tokens) {
      text += token == codec_->eos_token() ? "#" : codec_->TokenBytes(token);
    }
    return text;
  }

  const Folder folder_{"qwen_style"};
  std::unique_ptr<TextCodec> codec_;
};

TEST_F(ChatTest, ANameInAMessageStaysTextWhateverTheTemplateDoesToIt) {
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
                                            "text[:-1] + '>'"}) {
    const std::string source =
        Cat("{% macro echo(x) %}{{ x }}{% endmacro %}{{ ", expression, " }}<|im_end|>");
    EXPECT_EQ(Show(Encode(source, "<|im_end|>")), "<|im_end|>#") << expression;
  }
}

TEST_F(ChatTest, TheTemplatesOwnNamesBecomeTokensWhateverItDoesToThem) {
  EXPECT_EQ(Show(Encode("{{ (text + eos_token + ' x').split()[0] | trim | tojson }}")), "\"Hi#\"");
  EXPECT_EQ(Show(Encode("{{ '<|im_' ~ 'end|>' }}{{ text.replace('i', eos_token) }}")), "#H#");
}

TEST_F(ChatTest, OnlyAKnownRoleCanBePartOfAName) {
  folder_.Replace("tokenizer.json", "<|im_end|>", "<|user|>");
  folder_.Replace("tokenizer_config.json", "<|im_end|>", "<|user|>");
  EXPECT_EQ(Show(Encode("<|{{ messages[0].role }}|>")), "#");
  EXPECT_EQ(Show(Encode("{{ messages[0].role }}", "Hi", "<|user|>")), "<|user|>");
}

TEST_F(ChatTest, AMessageIsNeverRunAsATemplate) {
  EXPECT_EQ(Show(Encode("{{ text }}", "{{ 1 + 1 }}{% if")), "{{ 1 + 1 }}{% if");
}

TEST_F(ChatTest, WhatTheInterpreterLacksIsNamedAndRawPromptsStillWork) {
  const std::vector<std::array<std::string_view, 2>> cases = {
      {"\n\n{% include 'x' %}", "line 3: unsupported tag `include`"},
      {"\n{{ text | wordwrap }}", "line 2: unsupported filter `wordwrap`"},
      {"{{ text is escaped }}", "unsupported test `escaped`"},
      {"{{ text.zfill(3) }}", "unsupported string method `zfill`"},
      {"{{ messages.pop() }}", "unsupported method `pop` of a list"},
      {"{{ lipsum() }}", "unsupported function `lipsum`"},
      {"{{ text | join(attribute='a') }}", "unsupported argument `attribute`"},
      {"{{ 1 < 2 < 3 }}", "unsupported chain"},
      {"{{ 2 ** 3 }}", "expected `}}`, found `**`"},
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
    EXPECT_EQ(Show(codec_->EncodePrompt("raw<|im_end|>")), "raw#");
  }
}

TEST_F(ChatTest, ATemplateThatWritesNothingIsAnError) {
  EXPECT_TRUE(FailsWith(Encode("{% if tools %}{{ text }}{% endif %}"), kInvalid, "drops"));
  ASSERT_OK_AND_ASSIGN(codec_, folder_.LoadWithTemplate("\n"));
  EXPECT_TRUE(FailsWith(codec_->chat_status(), kUnsupported, "it is empty"));
}

TEST_F(ChatTest, AnUnsupportedFilterMattersOnlyWhereItIsReached) {
  EXPECT_EQ(Show(Encode("{% if tools %}{{ tools | pprint }}{% endif %}{{ text }}")), "Hi");
}

TEST_F(ChatTest, ATemplateMayRefuseTheMessages) {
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

TEST_F(ChatTest, DepthIsBounded) {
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

TEST_F(ChatTest, SizeIsBounded) {
  for (const std::string& source :
       {Iterate("ns.x + ns.x"), Iterate("[ns.x, ns.x]"), std::string("{{ text * 9999999999 }}"),
        std::string("{{ range(9999999999) }}"), std::string("{{ text.join(range(9999)) }}"),
        std::string("{% for i in range(9999) %}{{ text }}{% endfor %}")}) {
    EXPECT_TRUE(FailsWith(Encode(source, Repeat("a", 9999)), kInvalid, "MiB")) << source;
  }
}

TEST_F(ChatTest, StepsAreBounded) {
  EXPECT_TRUE(
      FailsWith(Encode("{% set all = range(99999) %}{% for i in all %}{{ -1 in all }}{% endfor %}"),
                kInvalid, "steps"));
}

TEST_F(ChatTest, TenThousandMessagesAreWithinTheLimits) {
  ASSERT_OK_AND_ASSIGN(codec_, folder_.Load());
  const std::vector<ChatMessage> messages(10'000, {"user", Repeat("word ", 20)});
  EXPECT_EQ(std::ranges::count(Show(codec_->EncodeChat(messages, {})), '#'), 10'000);
}

TEST_F(ChatTest, StrftimeNowGivesTheLocalDate) {
  const auto today = [] {
    const std::time_t now = std::time(nullptr);
    std::array<char, 32> text;
    return std::string(text.data(),
                       std::strftime(text.data(), text.size(), "%d %b %Y", std::localtime(&now)));
  };
  const std::string before = today();
  const std::string rendered = Show(Encode("{{ strftime_now('%d %b %Y') }}"));
  EXPECT_TRUE(rendered == before || rendered == today()) << rendered;
}

TEST_F(ChatTest, ThePromptSaysWhereItLeavesTheThinkingBlock) {
  const auto block = [](const absl::StatusOr<Prompt>& prompt) { return prompt.value().thinking; };
  EXPECT_EQ(block(Encode("{{ text }}")), ThinkingBlock::kMayOpen);
  EXPECT_EQ(block(Encode("{{ text }}<think>\n\n")), ThinkingBlock::kOpen);
  EXPECT_EQ(block(Encode("{{ text }}<think>\n\n</think>\n\n\n")), ThinkingBlock::kNone);
  EXPECT_EQ(block(Encode("<think>a</think>{{ text }}")), ThinkingBlock::kMayOpen);
  EXPECT_EQ(block(Encode("{{ text }}", "<think>")), ThinkingBlock::kMayOpen);
  EXPECT_EQ(block(codec_->EncodePrompt("<think>")), ThinkingBlock::kNone);

  ASSERT_OK_AND_ASSIGN(const auto no_reasoner, TextCodec::Load(DataPath("llama_style")));
  EXPECT_EQ(block(no_reasoner->EncodeChat({{{"user", "Hi"}}}, true)), ThinkingBlock::kNone);
}

}  // namespace
}  // namespace reprise
