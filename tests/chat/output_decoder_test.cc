// OutputDecoder without tools: incomplete characters, stop strings and the thinking block.
#include <algorithm>
#include <numeric>
#include <random>

#include "engine/chat/output_decoder.h"
#include "engine/tokenizer/vocabulary.h"
#include "gtest/gtest.h"
#include "tests/tokenizer/tokenizer_folder.h"

namespace reprise {
namespace {

using Strings = std::vector<std::string>;

struct Answer {
  Strings sent;  // The text output after each token, and then by Finish.
  DecodedText all;
  std::optional<std::string> stop;
  int32_t reasoning_tokens = 0;
};

// Decodes one token for each of `pieces`. The vocabulary consists of `pieces` and `more`, and the
// tokens that start with "<|" are special.
Answer Decode(const Strings& pieces, const Strings& stop = {},
              ThinkingBlock thinking = ThinkingBlock::kNone, const Strings& more = {}) {
  Vocabulary vocabulary;
  for (const Strings& names : {pieces, more}) {
    for (const std::string& name : names)
      vocabulary.Set(vocabulary.size(), name, name.starts_with("<|"));
  }
  OutputDecoder decoder(vocabulary, {.thinking = thinking}, stop);
  Answer answer;
  const auto record = [&](size_t from) { answer.sent.push_back(answer.all.text.substr(from)); };
  for (size_t token = 0; token < pieces.size() && !decoder.matched_stop(); ++token) {
    const size_t before = answer.all.text.size();
    decoder.Add(token, answer.all);
    record(before);
  }
  const size_t before = answer.all.text.size();
  decoder.Finish(answer.all);
  record(before);
  answer.stop = decoder.matched_stop();
  answer.reasoning_tokens = decoder.reasoning_tokens();
  return answer;
}

TEST(Characters, ACharacterThatSpansTokensIsSentWhole) {
  EXPECT_EQ(Decode({"a\xE4", "\xB8", "\xAD\xF0\x9F", "\x98\x80"}).sent,
            (Strings{"a", "", "中", "😀", ""}));
}

TEST(Characters, AByteThatCanNeverBeValidIsReplacedAtOnce) {
  EXPECT_EQ(Decode({"a", "\xFF", "b", "\x80", "\xC0"}).sent,
            (Strings{"a", "�", "b", "�", "�", ""}));
}

TEST(Characters, AnUnfinishedCharacterIsReplacedOnce) {
  EXPECT_EQ(Decode({"\xE4\xB8", "a", "\xF0\x9F\x98"}).sent, (Strings{"", "�a", "", "�"}));
}

TEST(Characters, SurrogatesAndOverlongAndTooLargeFormsAreReplacedByteByByte) {
  EXPECT_EQ(Decode({"\xED\xA0\x80", "\xE0\x9F\xBF", "\xF0\x8F", "\xF4\x90"}).sent,
            (Strings{"���", "���", "��", "��", ""}));
}

TEST(Characters, SpecialTokensAreNotShownAndStopNothing) {
  EXPECT_EQ(Decode({"a", "<|im_end|>", "b"}, {"im_end"}).all.text, "ab");
}

TEST(StopStrings, NoPartIsSentOfAMatchThatSpansTokens) {
  const Answer answer = Decode({"one", " twoEN", "D", "ING more", "never"}, {"unused", "ENDING"});
  EXPECT_EQ(answer.sent, (Strings{"one", " two", "", "", ""}));
  EXPECT_EQ(answer.stop, "ENDING");
}

TEST(StopStrings, HeldBackTextIsSentOnceItDiffersOrTheAnswerEnds) {
  const Answer answer = Decode({"a ST", "AR", " STO"}, {"STOP"});
  EXPECT_EQ(answer.sent, (Strings{"a ", "STAR", " ", "STO"}));
  EXPECT_EQ(answer.stop, std::nullopt);
}

TEST(StopStrings, HoldingBackNeverSplitsACharacter) {
  EXPECT_EQ(Decode({"丫\xE4", "\xB8\xAD", "文!"}, {"中文"}).sent, (Strings{"丫", "", "", ""}));
}

TEST(StopStrings, TheMatchThatStartsFirstWins) {
  EXPECT_EQ(Decode({"xabc", "d"}, {"bc", "abcd"}).stop, "abcd");
  EXPECT_EQ(Decode({"xabc", "e"}, {"bc", "abcd"}).sent, (Strings{"x", "a", ""}));
  EXPECT_EQ(Decode({"xabc"}, {"bc", "abcd"}).stop, "bc");
}

TEST(StopStrings, MatchASpecialTokenWhoseWholeNameTheyContain) {
  const Strings pieces = {"a\n", "<|im_start|>", "user", "b"};
  for (const ThinkingBlock block : {ThinkingBlock::kNone, ThinkingBlock::kMayOpen}) {
    for (const auto& [stop, text] : {std::pair("<|im_start|>", "a\n"),
                                     {"\n<|im_start|>", "a"},
                                     {"\n<|im_start|>user", "a"},
                                     {"\nuser", "a"}}) {
      const Answer answer = Decode(pieces, {"unused", stop}, block);
      EXPECT_EQ(answer.all.text, text) << stop;
      EXPECT_EQ(answer.stop, stop);
    }
    EXPECT_EQ(Decode({" ", "<|a|>", "<|b|>", "c"}, {" <|a|><|b|>"}, block).stop, " <|a|><|b|>");
    EXPECT_EQ(Decode({"<|a|>", "b"}, {"<|a|>"}, block).sent, (Strings{"", ""}));
  }
  const Answer other = Decode(pieces, {"\n<|im_start|>system"});
  EXPECT_EQ(other.sent, (Strings{"a", "", "\nuser", "b", ""}));
  EXPECT_EQ(other.stop, std::nullopt);
}

TEST(StopStrings, AgreeWithASearchOfTheWholeText) {
  std::mt19937 random(1);
  const auto words = [&](size_t count, size_t shortest) {
    Strings result(count);
    for (std::string& word : result) {
      word.resize(shortest + random() % 4);
      for (char& letter : word) letter = "ab"[random() % 2];
    }
    return result;
  };
  for (int trial = 0; trial < 3000; ++trial) {
    const Strings pieces = words(6, 1);
    const Strings stops = words(1 + random() % 3, 1 + trial % 4);
    const std::string text = std::accumulate(pieces.begin(), pieces.end(), std::string());
    size_t end = std::string::npos;
    for (const std::string& stop : stops) end = std::min(end, text.find(stop));
    const Answer answer = Decode(pieces, stops);
    ASSERT_EQ(answer.all.text, text.substr(0, end));
    ASSERT_EQ(answer.stop ? text.find(*answer.stop) : std::string::npos, end);
  }
}

// Searching the held text afresh for each byte would run for hours.
TEST(StopStrings, AMegabyteMayBeHeldBack) {
  const std::string run = Repeat("a", 1 << 20);
  const Answer answer = Decode({run, run, run, "b"}, {run + "b"});
  EXPECT_TRUE(answer.all.text == run + run);
}

void ExpectSplit(const Answer& answer, std::string_view reasoning, std::string_view text,
                 int32_t reasoning_tokens) {
  EXPECT_EQ(answer.all.reasoning, reasoning);
  EXPECT_EQ(answer.all.text, text);
  EXPECT_EQ(answer.reasoning_tokens, reasoning_tokens);
}

TEST(Thinking, TheModelOpensAndClosesTheBlock) {
  ExpectSplit(Decode({"<think>", "\n", "a\n\n", "b\n", "</think>", "\n\n", " c\n"}, {},
                     ThinkingBlock::kMayOpen),
              "a\n\nb", " c\n", 5);
}

TEST(Thinking, TheTemplateOpenedTheBlock) {
  ExpectSplit(Decode({"a", "</think>", "b"}, {}, ThinkingBlock::kOpen), "a", "b", 2);
}

TEST(Thinking, AllIsTextInARawPromptOrOnceTheTemplateClosedTheBlock) {
  ExpectSplit(Decode({"\n", "<think>", "a", "</think>"}), "", "\n<think>a</think>", 0);
}

TEST(Thinking, TheBlockOpensOnlyAtTheStart) {
  ExpectSplit(Decode({"\n", "a", "<think>", "</think>"}, {}, ThinkingBlock::kMayOpen), "",
              "\na<think></think>", 0);
  ExpectSplit(Decode({" <th"}, {}, ThinkingBlock::kMayOpen), "", " <th", 0);
}

TEST(Thinking, AnAnswerMayEndInsideTheBlock) {
  ExpectSplit(Decode({"a\n", "</th"}, {}, ThinkingBlock::kOpen), "a\n</th", "", 2);
  ExpectSplit(Decode({"a", "\xE4"}, {}, ThinkingBlock::kOpen), "a�", "", 2);
}

TEST(Thinking, AStopStringInsideTheBlockIsIgnored) {
  const Answer answer = Decode({"<think>", "a STOP", " ST", "</think>", "\n\n", "OP b", "STOP"},
                               {"STOP", "\n", "think"}, ThinkingBlock::kMayOpen);
  ExpectSplit(answer, "a STOP ST", "OP b", 4);
  EXPECT_EQ(answer.stop, "STOP");
}

TEST(Thinking, MarksAreSpelledOutOnlyByAModelThatHasNoTokensForThem) {
  const Strings pieces = {"\n<th", "ink>a<", "</t", "hink", ">\nb"};
  ExpectSplit(Decode(pieces, {}, ThinkingBlock::kMayOpen), "a<", "b", 5);
  ExpectSplit(Decode(pieces, {}, ThinkingBlock::kOpen, {"</think>"}), "<think>a<</think>\nb", "",
              5);
}

TEST(Thinking, OtherFamiliesHaveOtherMarks) {
  for (const auto& [open, close] : {std::pair("[THINK]", "[/THINK]"),
                                    {"<seed:think>", "</seed:think>"},
                                    {"<|START_THINKING|>", "<|END_THINKING|>"},
                                    {"◁think▷", "◁/think▷"}}) {
    ExpectSplit(Decode({open, "a", close, "b"}, {}, ThinkingBlock::kMayOpen), "a", "b", 3);
  }
}

TEST(Thinking, MarksMayBeSpecialTokens) {
  Vocabulary vocabulary;
  vocabulary.Set(0, "<think>", /*special=*/true);
  vocabulary.Set(1, "</think>", /*special=*/true);
  vocabulary.Set(2, "a");
  OutputDecoder decoder(vocabulary, {.thinking = ThinkingBlock::kMayOpen}, {});
  DecodedText out;
  for (const int32_t token : {0, 2, 1, 2, 1, 2}) decoder.Add(token, out);
  EXPECT_EQ(out.reasoning, "a");
  EXPECT_EQ(out.text, "aa");
}

}  // namespace
}  // namespace reprise
