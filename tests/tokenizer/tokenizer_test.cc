// Tokenizing and decoding, compared with the results of transformers that make_expected.py wrote to
// data/. Also the built-in tokenizer, and the loading of a folder's files.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>
#include <thread>

#include "absl/strings/str_replace.h"
#include "engine/chat/text_codec.h"
#include "engine/tokenizer/nfc.h"
#include "tests/support/status_matchers.h"
#include "tests/tokenizer/expected.h"
#include "tests/tokenizer/tokenizer_folder.h"

namespace reprise {
namespace {

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

class AgainstTransformers : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    std::filesystem::path folder = TokenizerDataPath(GetParam());
    if (GetParam() == "smollm2") {
      const char* model = std::getenv("REPRISE_TEST_MODEL");
      if (model == nullptr || *model == '\0') {
        GTEST_SKIP() << "REPRISE_TEST_MODEL does not name SmolLM2-135M-Instruct's folder";
      }
      folder = model;
    }
    ASSERT_OK_AND_ASSIGN(codec_, TextCodec::Load(folder));
  }

  const Json expected_ = ReadTokenizerData(GetParam());
  std::unique_ptr<TextCodec> codec_;
};

TEST_P(AgainstTransformers, VocabularySizeAndEos) {
  EXPECT_EQ(codec_->vocab_size(), expected_["vocab_size"].get<int32_t>());
  EXPECT_EQ(codec_->eos_token(), expected_["eos"].get<int32_t>());
}

TEST_P(AgainstTransformers, PromptsAndChats) { ExpectPromptsAndChats(*codec_, GetParam()); }

TEST_P(AgainstTransformers, PromptsAndChatsFromFourThreadsAtOnce) {
  std::vector<std::jthread> threads(4);
  for (auto& thread : threads) {
    thread = std::jthread([&] { ExpectPromptsAndChats(*codec_, GetParam()); });
  }
}

TEST_P(AgainstTransformers, FiftyThousandCopiesOfOneCharacter) {
  const Json units = ReadTokenizerData("inputs")["long_runs"];
  ASSERT_FALSE(units.empty());
  for (size_t i = 0; i < units.size(); ++i) {
    Tokens expected;
    for (const Json& run : expected_["long_runs"][i]) {
      expected.insert(expected.end(), run[1].get<size_t>(), run[0].get<int32_t>());
    }
    ExpectTokens(codec_->EncodePrompt(Repeat(units[i].get<std::string>(), 50'000)), expected,
                 units[i]);
  }
}

TEST_P(AgainstTransformers, TheJoinedStreamEqualsDecodingAllTokensAtOnce) {
  ASSERT_FALSE(expected_["outputs"].empty());
  ASSERT_OK_AND_ASSIGN(const Prompt chat, codec_->EncodeChat({{{"user", "Hi"}}}, false));
  for (const Json& output : expected_["outputs"]) {
    OutputDecoder decoder = codec_->NewDecoder(chat, {});
    std::string joined;
    for (const int32_t token : output[0].get<Tokens>()) {
      DecodedText piece;
      decoder.Add(token, piece);
      EXPECT_TRUE(IsUtf8(piece.text));
      joined += piece.text;
    }
    DecodedText rest;
    decoder.Finish(rest);
    EXPECT_EQ(joined + rest.text, output[1].get<std::string>());
  }
}

INSTANTIATE_TEST_SUITE_P(Models, AgainstTransformers,
                         testing::Values("qwen_style", "qwen3_5_style", "llama_style",
                                         "mistral_style", "gemma3_style", "gemma4_style",
                                         "harmony_style"),
                         [](const auto& info) { return info.param; });
INSTANTIATE_TEST_SUITE_P(RealModel, AgainstTransformers, testing::Values("smollm2"),
                         [](const auto& info) { return info.param; });

TEST(Tokenizer, ThePatternInTheConfigMendsAQwen35ThatWasSavedWithQwen2s) {
  const TokenizerFolder folder("qwen3_5_style");
  const auto encode = [&] { return folder.Load().value()->EncodePrompt("हिन्दी").value().tokens; };
  const Tokens intact = encode();
  folder.Write("tokenizer.json",
               absl::StrReplaceAll(folder.Read("tokenizer.json"), {{R"(\\p{M})", ""}}));
  ExpectPromptsAndChats(*folder.Load().value(), "qwen3_5_style");
  folder.Write("tokenizer_config.json", "{}");
  EXPECT_NE(encode(), intact);
  folder.Write("tokenizer_config.json", R"({"pretokenize_regex": "(a"})");
  EXPECT_TRUE(FailsWith(folder.Load(), kInvalid, "tokenizer_config.json: pretokenize_regex"));
}

TEST(Tokenizer, SplitsTheCharactersOfUnicode15AsTransformersDoes) {
  ASSERT_OK_AND_ASSIGN(const auto codec, TextCodec::Load(TokenizerDataPath("qwen_style")));
  const Json cases = ReadTokenizerData("edges")["new_characters"];
  ASSERT_FALSE(cases.empty());
  for (const Json& row : cases) {
    ExpectTokens(codec->EncodePrompt(row[0].get<std::string>()), row[1], row[0]);
  }
}

// Quadratic work on these would run for hours.
TEST(SlowTokenizer, EncodesAMegabyteOfOneCharacter) {
  for (const auto& [model, start, unit] : {std::array{"qwen_style", "", "a"},
                                           {"qwen_style", "", "\n"},
                                           {"qwen_style", "", " "},
                                           {"mistral_style", "<s> ", "a"},
                                           {"mistral_style", "<s>", " "}}) {
    ASSERT_OK_AND_ASSIGN(const auto codec, TextCodec::Load(TokenizerDataPath(model)));
    const std::string text = Repeat(unit, 1 << 20);
    ASSERT_OK_AND_ASSIGN(const Prompt prompt, codec->EncodePrompt(text));
    std::string decoded;
    for (const int32_t token : prompt.tokens) decoded += codec->TokenBytes(token);
    EXPECT_TRUE(decoded == start + text);
  }
}

TEST(Tokenizer, OrdersALongRunOfCombiningMarks) {
  constexpr size_t kCount = 200'000;
  EXPECT_TRUE(ToNfc("q" + Repeat("\u0301\u0323", kCount)) ==
              "q" + Repeat("\u0323", kCount) + Repeat("\u0301", kCount));
}

TEST(Tokenizer, GivesExactlyOneBos) {
  ASSERT_OK_AND_ASSIGN(const auto codec, TextCodec::Load(TokenizerDataPath("llama_style")));
  const std::vector<ChatMessage> chat = {{"user", "<|begin_of_text|>Hi"}};
  for (const auto& prompt : {codec->EncodePrompt("Hi"), codec->EncodePrompt("<|begin_of_text|>Hi"),
                             codec->EncodeChat(chat, {})}) {
    ASSERT_OK(prompt);
    EXPECT_EQ(codec->TokenBytes(prompt->tokens[0]), "<|begin_of_text|>");
    EXPECT_EQ(std::ranges::count(prompt->tokens, prompt->tokens[0]), 1);
  }
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  ASSERT_OK_AND_ASSIGN(const auto codec, TextCodec::Load(TokenizerDataPath("qwen_style")));
  for (const char* bad : {"\xFF", "caf\xE9", "\xE4\xB8", "\xED\xA0\x80", "\xC0\x80"}) {
    EXPECT_TRUE(FailsWith(codec->EncodePrompt(bad), kInvalid, "prompt is not valid UTF-8"));
    const std::vector<ChatMessage> chat = {{"user", "a"}, {"user", bad}};
    EXPECT_TRUE(FailsWith(codec->EncodeChat(chat, {}), kInvalid, "messages[1] is not valid UTF-8"));
  }
}

TEST(BuiltInTokenizer, EncodesChatMlWithATokenPerByte) {
  ASSERT_OK_AND_ASSIGN(const auto codec, TextCodec::BuiltIn(258));
  EXPECT_EQ(codec->eos_token(), 257);
  ExpectTokens(codec->EncodePrompt("é<|im_end|>"), Tokens{0xC3, 0xA9, 257}, "prompt");
  const Tokens expected = {256, 'u', 's', 'e', 'r', '\n', 'x', 257, '\n', 256,
                           'a', 's', 's', 'i', 's', 't',  'a', 'n', 't',  '\n'};
  ExpectTokens(codec->EncodeChat({{{"user", "x"}}}, {}), expected, "chat");
  EXPECT_TRUE(FailsWith(TextCodec::BuiltIn(257), kInvalid, "258"));
}

TEST(BuiltInTokenizer, EachIdAfterTheSpecialTokensIsADifferentPlainWord) {
  constexpr int32_t kSize = 151'936;
  ASSERT_OK_AND_ASSIGN(const auto codec, TextCodec::BuiltIn(kSize));
  ASSERT_EQ(codec->vocab_size(), kSize);
  std::set<std::string_view> words;
  for (int32_t token = 258; token < kSize; ++token) {
    const std::string_view word = codec->TokenBytes(token);
    ASSERT_EQ(word.find_first_not_of(" abcdefghijklmnopqrstuvwxyz"), word.npos);
    ASSERT_TRUE(words.insert(word).second) << word;
  }
}

void ExpectSameIdsAs(const TokenizerFolder& folder, std::string_view model) {
  ASSERT_OK_AND_ASSIGN(const auto codec, TextCodec::Load(folder.path() / ""));
  ExpectPromptsAndChats(*codec, model);
}

TEST(TokenizerFiles, MergesMayBeStringsAndComeBeforeTheVocabulary) {
  const TokenizerFolder folder("qwen_style");
  Json json = Json::parse(folder.Read("tokenizer.json"));
  for (Json& merge : json["model"]["merges"]) {
    merge = Cat(merge[0].get<std::string>(), " ", merge[1].get<std::string>());
  }
  folder.Write("tokenizer.json", json.dump(2, ' ', /*ensure_ascii=*/true));  // Sorts the keys.
  ExpectSameIdsAs(folder, "qwen_style");
}

TEST(TokenizerFiles, TheTemplateMayBeInTheConfigAndTheFileWins) {
  const TokenizerFolder folder("llama_style");
  Json config = Json::parse(folder.Read("tokenizer_config.json"));
  const auto expect_with = [&](const Json& chat_template) {
    config["chat_template"] = chat_template;
    folder.Write("tokenizer_config.json", config.dump());
    ExpectSameIdsAs(folder, "llama_style");
  };
  expect_with("out of date");
  const std::string source = folder.Read("chat_template.jinja");
  std::filesystem::remove(folder.path() / "chat_template.jinja");
  expect_with(source);
  expect_with({{{"name", "default"}, {"template", source}}, {{"name", "rag"}, {"template", "x"}}});
}

TEST(TokenizerFiles, NameSpecialTokensAsInTransformers) {
  const Json cases = ReadTokenizerData("edges")["special_tokens"];
  ASSERT_FALSE(cases.empty());
  for (const Json& row : cases) {
    const TokenizerFolder folder("llama_style");
    folder.Write("tokenizer_config.json", row["config"].dump());
    folder.Write("special_tokens_map.json", row["map"].dump());
    ASSERT_OK_AND_ASSIGN(const auto codec,
                         folder.LoadWithTemplate(row["template"].get<std::string>()));
    ExpectTokens(codec->EncodeChat({{{"user", "Hi"}}}, {}), row["chat"], row);
    ExpectTokens(codec->EncodePrompt(row["prompt"][0].get<std::string>()), row["prompt"][1], row);
    EXPECT_EQ(codec->eos_token(), row["eos"].get<int32_t>()) << row;
  }
}

TEST(TokenizerFiles, MayHaveAByteOrderMarkAndCrlfAndBeSymlinks) {
  const TokenizerFolder folder("llama_style");
  for (const std::string file :
       {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}) {
    std::string text = folder.Read(file);
    if (file.ends_with(".json")) text = Json::parse(text).dump(2);
    folder.Write("blob " + file, "\uFEFF" + absl::StrReplaceAll(text, {{"\n", "\r\n"}}));
    std::filesystem::remove(folder.path() / file);
    std::filesystem::create_symlink("blob " + file, folder.path() / file);
  }
  ExpectSameIdsAs(folder, "llama_style");
}

TEST(TokenizerFiles, ErrorsNameTheFileAndTheFault) {
  const std::vector<std::array<std::string_view, 3>> edits = {
      {R"("type":"BPE")", R"("type":"Unigram")", R"(expected BPE, found "Unigram")"},
      {R"("dropout":null)", R"("dropout":0.1)", "model.dropout"},
      {R"("normalizer":null)", R"("normalizer":{"type":"NFKC"})", "NFKC"},
      {R"("type":"Split")", R"("type":"Metaspace")", "Metaspace"},
      {R"("Isolated")", R"("Removed")", "Isolated"},
      {R"("Regex":")", R"("Regex":"()", "missing closing parenthesis"},
      {R"("Regex":")", R"("Regex":"|)", "can match empty text"},
      {R"("Regex":")", R"("Regex":"[a&&b]|)", "an && of two"},
      {R"("add_prefix_space":false)", R"("add_prefix_space":true)", "add_prefix_space"},
      {R"("TemplateProcessing")", R"("RobertaProcessing")", "RobertaProcessing"},
      {R"("single":[)", R"("single":[{"Sequence":{}},)", "one token before the text"},
      {R"("ids":[)", R"("ids":[9000],"was":[)", "the BOS token's id is 9000"},
      {R"("decoder":{"type":"ByteLevel")", R"("decoder":{"type":"Fuse")", "Fuse"},
      {R"("vocab":{)", R"("vocab":{"zz":-1,)", "found -1"},
      {R"("vocab":{)", R"("vocab":{"zz":4000000000,)", "found 4000000000"},
      {R"("vocab":{)", R"("vocab":{"zz":"1",)", R"(found "1")"},
      {R"("merges":[)", R"("merges":["q zzz",)", R"(merge 0, which makes "qzzz")"},
      {R"("merges":[)", R"("merges":[["a"],)", "merge 0: expected two"},
      {R"("merges":[)", R"("other":[)", "model.merges"},
      {R"("content":"<|eot_id|>")", R"("content":"")", "an added token's content"},
      {R"("<|eot_id|>")", R"("<|other|>")", "no token is named <|eot_id|>"},
      {"]]}}", "]", "not valid JSON"},
      {"{", "version https://git-lfs.github.com/spec/v1", "Git LFS pointer"},
  };
  for (const auto& [from, to, message] : edits) {
    const TokenizerFolder folder("llama_style");
    folder.Replace("tokenizer.json", from, to);
    const absl::Status status = folder.Load().status();
    EXPECT_TRUE(FailsWith(status, kInvalid, message));
    EXPECT_TRUE(FailsWith(status, kInvalid, (folder.path() / "tokenizer.json").string()));
  }
}

TEST(TokenizerFiles, OnlyTokenizerJsonIsNeeded) {
  const TokenizerFolder folder("qwen_style");
  std::filesystem::remove(folder.path() / "tokenizer_config.json");
  std::filesystem::remove(folder.path() / "chat_template.jinja");
  ASSERT_OK_AND_ASSIGN(const auto codec, folder.Load());
  EXPECT_OK(codec->EncodePrompt("Hi"));
  EXPECT_EQ(codec->eos_token(), std::nullopt);
  EXPECT_TRUE(FailsWith(codec->EncodeChat({{{"user", "Hi"}}}, {}),
                        absl::StatusCode::kFailedPrecondition, "no chat template"));
  std::filesystem::remove(folder.path() / "tokenizer.json");
  EXPECT_TRUE(FailsWith(folder.Load(), absl::StatusCode::kNotFound, "tokenizer.json"));
}

}  // namespace
}  // namespace reprise
