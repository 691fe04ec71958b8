// A GGUF file's vocabulary gives the same ids as the folder that it was converted from.
#include "engine/tokenizer/gguf_vocabulary.h"

#include <cmath>
#include <functional>

#include "absl/strings/str_replace.h"
#include "engine/base/file.h"
#include "tests/support/status_matchers.h"
#include "tests/tokenizer/expected.h"
#include "tests/tokenizer/tokenizer_folder.h"

namespace reprise {
namespace {

enum Type { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// The keys that a converter would write to a GGUF file for a folder in data/.
GgufVocabulary Convert(const std::string& folder, const char* model, const char* pre_tokenizer) {
  const Json json = ReadTokenizerData(folder + "/tokenizer");
  GgufVocabulary gguf = {
      .model = model,
      .pre_tokenizer = pre_tokenizer,
      .eos = ReadTokenizerData(folder)["eos"].get<int64_t>(),
      .chat_template = ReadFile(TokenizerDataPath(folder) / "chat_template.jinja").value()};
  const auto set = [&](size_t id, const std::string& token, Type type) {
    gguf.tokens.resize(std::max(gguf.tokens.size(), id + 1));
    gguf.types.resize(gguf.tokens.size());
    gguf.tokens[id] = token;
    gguf.types[id] = type;
    if (type == kControl && (token == "<s>" || token == "<|begin_of_text|>" || token == "<bos>"))
      gguf.bos = id;
  };
  for (const auto& [token, id] : json["model"]["vocab"].items()) {
    set(id, token, token.starts_with("<0x") ? kByte : kNormal);
  }
  for (const Json& token : json["added_tokens"]) {
    set(token["id"], token["content"], token["special"].get<bool>() ? kControl : kUserDefined);
  }
  if (folder == "mistral_style") {
    gguf.scores = ReadTokenizerData("pieces")["scores"].get<std::vector<float>>();
    gguf.types[0] = kUnknown;
    return gguf;
  }
  for (const Json& merge : json["model"]["merges"]) {
    gguf.merges.push_back(Cat(merge[0].get<std::string>(), " ", merge[1].get<std::string>()));
  }
  return gguf;
}

GgufVocabulary Llama3() { return Convert("llama_style", "gpt2", "llama-bpe"); }
GgufVocabulary Mistral() { return Convert("mistral_style", "llama", "default"); }

std::unique_ptr<TextCodec> CodecOf(const GgufVocabulary& gguf) {
  return TextCodec::FromGguf(gguf).value();
}

TEST(GgufVocabulary, Llama3AndMistralGiveTheFoldersIds) {
  ExpectPromptsAndChats(*CodecOf(Llama3()), "llama_style");
  ExpectPromptsAndChats(*CodecOf(Mistral()), "mistral_style");
  ExpectSentencePieceForm(*CodecOf(Mistral()), "first");
}

TEST(GgufVocabulary, HarmonyGivesTheFoldersIds) {
  ExpectPromptsAndChats(*CodecOf(Convert("harmony_style", "gpt2", "gpt-4o")), "harmony_style");
}

// The converter takes the scores from added tokens, and writes their spaces as spaces.
TEST(GgufVocabulary, Gemma3GivesTheFoldersIds) {
  GgufVocabulary gguf = Convert("gemma3_style", "llama", "default");
  gguf.merges.clear();
  gguf.scores = ReadTokenizerData("gemma3_style")["scores"].get<std::vector<float>>();
  gguf.add_space_prefix = false;
  for (size_t id = 0; id < gguf.tokens.size(); ++id) {
    if (gguf.tokens[id].ends_with("_of_turn>")) gguf.types[id] = kNormal;  // As in some files.
    if (gguf.types[id] != kUserDefined) continue;
    gguf.scores[id] = -1000;
    gguf.tokens[id] = absl::StrReplaceAll(gguf.tokens[id], {{"▁", " "}});
  }
  ExpectPromptsAndChats(*CodecOf(gguf), "gemma3_style");
}

// The converter makes the marks of thinking and of calls user-defined. It makes <eos> normal if the
// folder names another EOS token.
TEST(GgufVocabulary, Gemma4GivesTheFoldersIdsAndSpecialTokens) {
  GgufVocabulary gguf = Convert("gemma4_style", "gemma4", "");
  const std::vector<int32_t> types = gguf.types;
  for (size_t id = 0; id < types.size(); ++id) {
    const std::string& name = gguf.tokens[id];
    if (types[id] == kControl && name.find('|') != name.npos && name.find("turn") == name.npos &&
        name != "<|think|>") {
      gguf.types[id] = kUserDefined;
    }
    if (name == "<eos>") gguf.types[id] = kNormal;
  }
  const auto codec = CodecOf(gguf);
  ExpectPromptsAndChats(*codec, "gemma4_style");
  for (size_t id = 0; id < types.size(); ++id) {
    EXPECT_EQ(codec->vocabulary().is_special(id), types[id] == kControl) << gguf.tokens[id];
  }
  gguf.merges.clear();
  EXPECT_TRUE(FailsWith(TextCodec::FromGguf(gguf), absl::StatusCode::kInvalidArgument, "merges"));
}

// Skips the last three texts, which test settings of added tokens that a GGUF file does not keep.
TEST(GgufVocabulary, QwenGivesTheFoldersIds) {
  const auto codec = CodecOf(Convert("qwen_style", "gpt2", "qwen2"));
  const Json inputs = ReadTokenizerData("inputs"), expected = ReadTokenizerData("qwen_style");
  for (size_t i = 0; i < inputs["prompts"].size() - 3; ++i) {
    const Json& text = inputs["prompts"][i];
    ExpectTokens(codec->EncodePrompt(text.get<std::string>()), expected["prompts"][i], text);
  }
  for (size_t i = 0; i < inputs["chats"].size(); ++i) {
    ExpectTokens(codec->EncodeChat(MessagesFromJson(inputs["chats"][i]), {}), expected["chats"][i],
                 i);
  }
}

TEST(GgufVocabulary, Qwen35GivesTheFoldersIds) {
  ExpectPromptsAndChats(*CodecOf(Convert("qwen3_5_style", "gpt2", "qwen35")), "qwen3_5_style");
}

// The merges can join neighbouring characters of the text, so the tokens show where each
// pre-tokenizer splits it.
TEST(GgufVocabulary, EachPreTokenizerSplitsInItsOwnWay) {
  GgufVocabulary gguf = {.model = "gpt2",
                         .tokens = {"a", "B", "'", "S", "1", "2", "aB", "'S", "12", "1212"},
                         .merges = {"a B", "' S", "1 2", "12 12"},
                         .add_bos = false};
  for (const auto& [name, expected] : {std::pair("gpt-2", "aB ' S 1212 "),
                                       {"smollm", "aB ' S 1 2 1 2 "},
                                       {"qwen2", "aB 'S 1 2 1 2 "},
                                       {"llama3", "aB 'S 12 1 2 "},
                                       {"falcon3", "aB 'S 12 1 2 "},
                                       {"deepseek-llm", "aB ' S 1212 "},
                                       {"deepseek-coder", "aB ' S 1 2 1 2 "},
                                       {"gpt-4o", "a B 'S 12 1 2 "},
                                       {"tekken", "a B 'S 1 2 1 2 "}}) {
    gguf.pre_tokenizer = name;
    const auto codec = CodecOf(gguf);
    ASSERT_OK_AND_ASSIGN(const Prompt prompt, codec->EncodePrompt("aB'S1212"));
    std::string words;
    for (const int32_t token : prompt.tokens) words += Cat(codec->TokenBytes(token), " ");
    EXPECT_EQ(words, expected) << name;
  }
}

TEST(GgufVocabulary, ScoresGiveTheIdsOfSentencePiece) {
  GgufVocabulary gguf = Mistral();
  gguf.chat_template.reset();
  const auto codec = CodecOf(gguf);
  const Json cases = ReadTokenizerData("pieces")["sentencepiece"];
  ASSERT_FALSE(cases.empty());
  for (const Json& row : cases) {
    ExpectTokens(codec->EncodePrompt(row[0].get<std::string>()), row[1], row[0]);
  }
}

TEST(GgufVocabulary, TheTemplateSaysWhetherTextAfterAnAddedTokenGetsASpace) {
  GgufVocabulary gguf = Mistral();
  gguf.chat_template = "{{ bos_token }} Q: {{ messages[0].content }}";
  ExpectSentencePieceForm(*CodecOf(gguf), "first");
  gguf.chat_template = "{{ bos_token }}Q: {{ messages[0].content }}";
  ExpectSentencePieceForm(*CodecOf(gguf), "legacy");
  gguf.add_space_prefix = false;
  ExpectSentencePieceForm(*CodecOf(gguf), "legacy, no prefix");
}

TEST(GgufVocabulary, AChatsAnswerLosesItsFirstSpaceOnlyWithAddSpacePrefix) {
  GgufVocabulary gguf = Mistral();
  for (const bool prefix : {true, false}) {
    gguf.add_space_prefix = prefix;
    EXPECT_EQ(CodecOf(gguf)->EncodeChat({{{"user", "Hi"}}}, {}).value().strips_first_space, prefix);
  }
}

TEST(GgufVocabulary, TheFileSaysWhetherAPromptGetsABos) {
  for (GgufVocabulary gguf : {Llama3(), Mistral()}) {
    gguf.add_bos = false;
    EXPECT_EQ(CodecOf(gguf)->EncodePrompt("").value().tokens, Tokens{});
  }
  GgufVocabulary qwen = Convert("qwen_style", "gpt2", "qwen2");
  qwen.bos = 800;
  EXPECT_EQ(CodecOf(qwen)->EncodePrompt("").value().tokens, Tokens{});
  qwen.add_bos = true;
  EXPECT_EQ(CodecOf(qwen)->EncodePrompt("").value().tokens, Tokens{800});
}

TEST(GgufVocabulary, AWholeWordOfAMessageNeverBecomesAnAddedToken) {
  GgufVocabulary gguf = Llama3();
  const int32_t size = gguf.tokens.size();
  gguf.tokens.insert(gguf.tokens.end(), {"stop", "go"});
  gguf.types.insert(gguf.types.end(), {kControl, kUserDefined});
  gguf.chat_template = "{{ messages[0].content }}";
  const auto codec = CodecOf(gguf);
  for (const char* word : {"stop", "go"}) {
    EXPECT_GE(codec->EncodePrompt(word).value().tokens.back(), size);
    EXPECT_LT(codec->EncodeChat({{{"user", word}}}, {}).value().tokens.back(), size);
  }
}

// Otherwise the padding rows of the embedding matrix could be sampled.
TEST(GgufVocabulary, TokensThatOnlyFillTheEmbeddingsAreLeftOut) {
  GgufVocabulary gguf = Llama3();
  const int32_t size = gguf.tokens.size();
  gguf.tokens.insert(gguf.tokens.end(), {"spare", Cat("[PAD", size + 1, "]")});
  gguf.types.insert(gguf.types.end(), {kUnused, kUserDefined});
  EXPECT_EQ(CodecOf(gguf)->vocab_size(), size);
  EXPECT_EQ(CodecOf(gguf)->eos_token(), gguf.eos);
}

TEST(GgufVocabulary, ErrorsNameTheKeyAtFault) {
  using V = GgufVocabulary;
  const V bytes = Llama3(), pieces = Mistral();
  const std::tuple<const V*, std::function<void(V&)>, const char*> cases[] = {
      {&bytes, [](V& v) { v.model = "bert"; },
       R"(model: expected "gpt2", "llama" or "gemma4", found "bert")"},
      {&bytes, [](V& v) { v.pre_tokenizer = "falcon"; }, R"(gpt-2, phi-2, found "falcon")"},
      {&bytes, [](V& v) { v.pre_tokenizer = ""; }, "convert the model again"},
      {&bytes, [](V& v) { v.tokens.clear(); }, "tokens: expected 1 to"},
      {&bytes, [](V& v) { v.tokens[7] = "\xFF"; }, "tokens: token 7"},
      {&bytes, [](V& v) { v.types.pop_back(); }, "token_type"},
      {&bytes, [](V& v) { v.types[9] = 0; }, "token_type: token 9"},
      {&bytes, [](V& v) { v.merges.clear(); }, "merges"},
      {&bytes, [](V& v) { v.merges[0] = "ab"; }, "merges"},
      {&bytes, [](V& v) { v.merges[0] = "a \xC4"; }, "merges"},
      {&bytes, [](V& v) { v.merges[3] = "q zzz"; }, "merge 3"},
      {&bytes, [](V& v) { v.bos.reset(); }, "bos_token_id"},
      {&bytes, [](V& v) { v.eos = -1; }, "eos_token_id"},
      {&bytes, [](V& v) { v.types.back() = kUnused; }, "the EOS token's id"},
      {&bytes,
       [](V& v) {
         v.add_eos = true;
         v.eos.reset();
       },
       "add_eos_token"},
      {&bytes, [](V& v) { v.add_space_prefix = true; }, "add_space_prefix"},
      {&pieces, [](V& v) { v.unknown = 640; }, "unknown_token_id"},
      {&pieces, [](V& v) { v.scores.clear(); }, "scores"},
      {&pieces, [](V& v) { v.scores[300] = NAN; }, "scores"},
      {&pieces, [](V& v) { v.tokens[300] = Repeat("a", 257); }, "token 300"},
      {&pieces, [](V& v) { v.remove_extra_whitespaces = true; }, "remove_extra_whitespaces"},
  };
  for (const auto& [original, edit, message] : cases) {
    V gguf = *original;
    edit(gguf);
    EXPECT_TRUE(FailsWith(TextCodec::FromGguf(gguf), absl::StatusCode::kInvalidArgument, message));
  }
}

}  // namespace
}  // namespace reprise
