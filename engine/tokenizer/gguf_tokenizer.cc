#include "engine/tokenizer/gguf_tokenizer.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "absl/strings/escaping.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/tokenizer/spelling.h"

namespace reprise {
namespace {

enum class TokenType { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// Bounds the work of finding a piece's merges. SentencePiece's default limit is 16 characters.
constexpr size_t kMaxPieceBytes = 256;

// A GGUF file gives only the name of its pre-tokenizer. These are the settings that tokenizer.json
// has for the models that use that name.
struct PreTokenizer {
  std::vector<std::string_view> names;
  std::vector<std::string> patterns;
  bool nfc = false;
  bool whole_words = false;
  bool add_bos = false;  // The default, for a file without add_bos_token.
};

// The letters that DeepSeek LLM's pattern lists. They are the model's own choice, and no property
// of Unicode gives them.
constexpr std::string_view kDeepSeekLetters =
    R"(\x{41}-\x{5A}\x{61}-\x{7A}\x{B5}\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{1BA}\x{1BC}-\x{1BF})"
    R"(\x{1C4}-\x{293}\x{295}-\x{2AF}\x{370}-\x{373}\x{376}\x{377}\x{37B}-\x{37D}\x{37F}\x{386})"
    R"(\x{388}-\x{38A}\x{38C}\x{38E}-\x{3A1}\x{3A3}-\x{3F5}\x{3F7}-\x{481}\x{48A}-\x{52F})"
    R"(\x{531}-\x{556}\x{10A0}-\x{10C5}\x{13A0}-\x{13F5}\x{13F8}-\x{13FD}\x{1C90}-\x{1CBA})"
    R"(\x{1CBD}-\x{1CBF}\x{1D00}-\x{1D2B}\x{1D6B}-\x{1D77}\x{1D79}-\x{1D9A}\x{1E00}-\x{1F15})"
    R"(\x{1F18}-\x{1F1D}\x{1F20}-\x{1F45}\x{1F48}-\x{1F4D}\x{1F50}-\x{1F57}\x{1F59}\x{1F5B})"
    R"(\x{1F5D}\x{1F5F}-\x{1F7D}\x{1F80}-\x{1FB4}\x{1FB6}-\x{1FBC}\x{1FBE}\x{1FC2}-\x{1FC4})"
    R"(\x{1FC6}-\x{1FCC}\x{1FD0}-\x{1FD3}\x{1FD6}-\x{1FDB}\x{1FE0}-\x{1FEC}\x{1FF2}-\x{1FF4})"
    R"(\x{1FF6}-\x{1FFC}\x{2102}\x{2107}\x{210A}-\x{2113}\x{2115}\x{2119}-\x{211D}\x{2124})"
    R"(\x{2126}\x{2128}\x{212A}-\x{212D}\x{212F}-\x{2134}\x{2139}\x{213C}-\x{213F})"
    R"(\x{2145}-\x{2149}\x{214E}\x{2183}\x{2184}\x{2C00}-\x{2C7B}\x{2C7E}-\x{2CE4})"
    R"(\x{2CEB}-\x{2CEE}\x{2CF2}\x{2CF3}\x{A640}-\x{A66D}\x{A680}-\x{A69B}\x{A722}-\x{A76F})"
    R"(\x{A771}-\x{A787}\x{A78B}-\x{A78E}\x{AB70}-\x{ABBF}\x{FB00}-\x{FB06}\x{FB13}-\x{FB17})"
    R"(\x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A}\x{10400}-\x{1044F}\x{104B0}-\x{104D3})"
    R"(\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2}\x{118A0}-\x{118DF})"
    R"(\x{1E900}-\x{1E943})";

std::vector<PreTokenizer> PreTokenizers() {
  constexpr std::string_view kSpaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  constexpr std::string_view kLead = R"([^\r\n\p{L}\p{N}]?)";
  const auto words = [&](std::string_view letters, std::string_view digits) {
    return Cat("(?i:'s|'t|'re|'ve|'m|'ll|'d)|", kLead, "[", letters, "]+|", digits, R"(| ?[^\s)",
               letters, R"(\p{N}]+[\r\n]*)", kSpaces);
  };
  const std::string llama3 = words(R"(\p{L})", R"(\p{N}{1,3})");
  constexpr std::string_view kUpper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  constexpr std::string_view kLower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const auto cased_words = [&](std::string_view ending, std::string_view digits) {
    return Cat(kLead, kUpper, "*", kLower, "+", ending, "|", kLead, kUpper, "+", kLower, "*",
               ending, "|", digits, R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)", kSpaces);
  };
  const std::string tekken = cased_words("", R"(\p{N})");
  const std::string o200k = cased_words("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", R"(\p{N}{1,3})");
  const std::string gpt2(kGpt2Pattern);
  const std::string line_break = R"([\r\n])";
  const std::string east_asian = R"([\x{4E00}-\x{9FA5}\x{800}-\x{4E00}\x{AC00}-\x{D7FF}]+)";
  const std::string punctuation =
      R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)";
  return {
      {{"qwen2", "deepseek-r1-qwen"}, {words(R"(\p{L})", R"(\p{N})")}, /*nfc=*/true},
      {{"qwen35"}, {words(R"(\p{L}\p{M})", R"(\p{N})")}, /*nfc=*/true},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3"},
       .patterns = {llama3},
       .whole_words = true,
       .add_bos = true},
      {.names = {"smaug-bpe"}, .patterns = {llama3}, .whole_words = true},
      {{"dbrx"}, {llama3}},
      {.names = {"tekken", "pixtral"}, .patterns = {tekken}, .whole_words = true, .add_bos = true},
      {.names = {"gpt-4o"}, .patterns = {o200k}, .whole_words = true},
      {{"smollm", "starcoder", "refact"}, {R"(\p{N})", gpt2}},
      {{"deepseek-llm"},
       {line_break, Cat(R"(\s?[)", kDeepSeekLetters, "]+"), punctuation, R"(\s+$)", east_asian,
        R"(\p{N}+)"}},
      {{"deepseek-coder"}, {line_break, R"(\s?\p{L}+)", R"(\s?\p{P}+)", east_asian, R"(\p{N})"}},
      {{"gpt-2", "phi-2"}, {gpt2}},
  };
}

template <typename... Pieces>
absl::Status KeyError(std::string_view key, const Pieces&... pieces) {
  return InvalidArgument("tokenizer.ggml.", key, ": ", pieces...);
}

// Quotes the start of `text` for an error message. It need not be UTF-8.
std::string Escaped(const std::string& text) {
  return Cat("\"", absl::CHexEscape(text.substr(0, 60)), "\"");
}

absl::StatusOr<PreTokenizer> FindPreTokenizer(const std::string& name) {
  std::string names;
  for (const PreTokenizer& known : PreTokenizers()) {
    for (const std::string_view known_name : known.names) {
      if (known_name == name) return known;
      names += Cat(known_name, ", ");
    }
  }
  return KeyError("pre", "expected one of ", names, "found ",
                  name.empty() ? "nothing; convert the model again" : Escaped(name));
}

// In a file without token types, the BOS, EOS and unknown tokens count as control tokens, so that
// their names are still recognised in text.
TokenType TypeOf(const GgufVocabulary& gguf, int32_t id) {
  if (!gguf.types.empty()) return static_cast<TokenType>(gguf.types[id]);
  return id == gguf.bos || id == gguf.eos || id == gguf.unknown ? TokenType::kControl
                                                                : TokenType::kNormal;
}

absl::Status CheckTables(const GgufVocabulary& gguf) {
  const size_t count = gguf.tokens.size();
  if (count == 0 || count > Vocabulary::kMaxSize) {
    return KeyError("tokens", "expected 1 to ", Vocabulary::kMaxSize, " tokens, found ", count);
  }
  if (!gguf.types.empty() && gguf.types.size() != count) {
    return KeyError("token_type", "expected ", count, " types, found ", gguf.types.size());
  }
  for (size_t id = 0; id < count; ++id) {
    const std::string& token = gguf.tokens[id];
    if (!IsUtf8(token) || token.size() > AddedToken::kMaxNameBytes) {
      return KeyError("tokens", "token ", id, ": expected up to ", AddedToken::kMaxNameBytes,
                      " bytes of UTF-8, found ", Escaped(token));
    }
    if (const TokenType type = TypeOf(gguf, id);
        type < TokenType::kNormal || type > TokenType::kByte) {
      return KeyError("token_type", "token ", id, ": expected 1 to 6, found ", gguf.types[id]);
    }
  }
  return absl::OkStatus();
}

// Converters invent a token for each row of the embedding matrix past the vocabulary's end. Older
// converters give it the type user-defined, so the name is checked too.
bool IsPadding(const GgufVocabulary& gguf, int32_t id) {
  return TypeOf(gguf, id) == TokenType::kUnused || gguf.tokens[id] == Cat("[PAD", id, "]");
}

// Published files of Gemma do not always give these the control type.
bool IsGemmaControl(const GgufVocabulary& gguf, int32_t id) {
  const std::string& name = gguf.tokens[id];
  return gguf.model != "gpt2" &&
         (name == "<eos>" || name == "<start_of_turn>" || name == "<end_of_turn>");
}

// Adds the tokens that are matched by name to `spec`, and returns the others.
SpelledTables SeparateAddedTokens(const GgufVocabulary& gguf, TokenizerSpec& spec) {
  SpelledTables tables;
  for (int32_t id = 0; id < std::ssize(gguf.tokens); ++id) {
    if (gguf.tokens[id].empty() || IsPadding(gguf, id)) continue;
    const TokenType type = IsGemmaControl(gguf, id) ? TokenType::kControl : TypeOf(gguf, id);
    if (type == TokenType::kNormal || type == TokenType::kByte) {
      tables.tokens.emplace_back(gguf.tokens[id], id);
    } else {
      spec.added_tokens.push_back(
          {.id = id, .name = gguf.tokens[id], .special = type != TokenType::kUserDefined});
    }
  }
  return tables;
}

absl::StatusOr<std::vector<Bpe::Merge>> ReadMerges(const GgufVocabulary& gguf) {
  std::vector<Bpe::Merge> merges;
  merges.reserve(gguf.merges.size());
  for (const std::string& line : gguf.merges) {
    std::optional<Bpe::Merge> merge = ParseMerge(line);
    if (!merge || !IsUtf8(line)) {
      return KeyError("merges", "expected two tokens and a space between, found ", Escaped(line));
    }
    merges.push_back(*std::move(merge));
  }
  return merges;
}

// Fills `spec`. Returns whether this pre-tokenizer's prompts start with a BOS by default.
absl::StatusOr<bool> ReadByteLevel(const GgufVocabulary& gguf, TokenizerSpec& spec) {
  ASSIGN_OR_RETURN(const PreTokenizer pre_tokenizer, FindPreTokenizer(gguf.pre_tokenizer));
  if (gguf.add_space_prefix == true) {
    return KeyError("add_space_prefix", "expected false for a byte-level tokenizer, found true");
  }
  SpelledTables tables = SeparateAddedTokens(gguf, spec);
  ASSIGN_OR_RETURN(tables.merges, ReadMerges(gguf));
  RETURN_IF_ERROR(
      WithContext(AddByteLevelTokens(std::move(tables), spec), "tokenizer.ggml.merges"));
  if (gguf.merges.empty() && spec.bpe.ids.size() > 256) {
    return KeyError("merges", "expected some for ", spec.bpe.ids.size(), " tokens, found none");
  }
  spec.nfc = pre_tokenizer.nfc;
  spec.bpe.whole_words = pre_tokenizer.whole_words;
  // An added token may also be one that merges use.
  for (const AddedToken& token : spec.added_tokens) spec.bpe.ids.try_emplace(token.name, token.id);
  for (const std::string& pattern : pre_tokenizer.patterns) {
    ASSIGN_OR_RETURN(Splitter splitter, Splitter::Create(pattern));
    spec.splitters.push_back(std::move(splitter));
  }
  return pre_tokenizer.add_bos;
}

// SentencePiece stores a score for each piece (token), and no merges. Any two pieces that spell a
// third merge into it, the highest score first. Ties are broken by id, as in the published
// tokenizer.json files that were made from such scores.
absl::StatusOr<std::vector<Bpe::Merge>> MergesByScore(const GgufVocabulary& gguf,
                                                      const Bpe::TokenIds& ids) {
  if (gguf.scores.size() != gguf.tokens.size() ||
      std::ranges::any_of(gguf.scores, [](float score) { return std::isnan(score); })) {
    return KeyError("scores", "expected a number for each of the ", gguf.tokens.size(), " tokens");
  }
  std::vector<std::tuple<float, int32_t, int32_t>> order;  // Cost, id, and the left piece's id.
  for (const auto& [piece, id] : ids) {
    if (piece.size() > kMaxPieceBytes) {
      return KeyError("tokens", "token ", id, ": expected up to ", kMaxPieceBytes, " bytes, found ",
                      piece.size());
    }
    const absl::string_view text = piece;
    for (size_t split = 1; split < piece.size(); ++split) {
      const auto left = ids.find(text.substr(0, split));
      if (left != ids.end() && ids.contains(text.substr(split))) {
        order.emplace_back(-gguf.scores[id], id, left->second);
      }
    }
  }
  std::ranges::sort(order);
  std::vector<Bpe::Merge> merges;
  merges.reserve(order.size());
  for (const auto& [cost, id, left] : order) {
    merges.push_back({gguf.tokens[id], gguf.tokens[left].size()});
  }
  return merges;
}

// Whether the chat template writes a space after some added token.
//
// A GGUF file says that a text is prefixed with a space, but not whether the text after each added
// token is too. Hugging Face folders exist with both settings. Where the tokenizer adds no such
// space, the template writes it.
bool TemplateWritesSpaces(const TokenizerFiles& files, SampleChatRenderer render_sample_chat) {
  const absl::StatusOr<MarkedText> chat = render_sample_chat(files);
  if (!chat.ok()) return false;
  AddedTokens added;
  for (const AddedToken& token : files.spec.added_tokens) added.Insert(token);
  for (auto match = added.Find(*chat, 0); match; match = added.Find(*chat, match->end)) {
    if (chat->view().substr(match->end).starts_with(' ')) return true;
  }
  return false;
}

// The model "llama" has scores, and "gemma4" has merges instead.
absl::Status ReadSentencePiece(const GgufVocabulary& gguf, SampleChatRenderer render_sample_chat,
                               TokenizerFiles& files) {
  TokenizerSpec& spec = files.spec;
  const bool has_merges = gguf.model == "gemma4";
  if (has_merges && gguf.merges.empty()) return KeyError("merges", "expected some, found none");
  SpelledTables tables = SeparateAddedTokens(gguf, spec);
  Bpe::Characters characters = {.byte_fallback = true, .fuse_unknown = true};
  for (const AddedToken& token : spec.added_tokens) {
    // A user-defined token is also a piece that merges can use. Listed merges may name any token.
    if (!token.special || has_merges) tables.tokens.emplace_back(token.name, token.id);
    if (token.id == gguf.unknown || TypeOf(gguf, token.id) == TokenType::kUnknown) {
      characters.unknown = token.id;
    }
  }
  AddSentencePieces(std::move(tables), characters, spec);
  ASSIGN_OR_RETURN(spec.bpe.merges,
                   has_merges ? ReadMerges(gguf) : MergesByScore(gguf, spec.bpe.ids));
  spec.spaces.marked_by_normalizer = true;
  if (gguf.add_space_prefix.value_or(!has_merges)) {
    spec.spaces.stripped_by_decoder = true;
    if (TemplateWritesSpaces(files, render_sample_chat)) {
      spec.spaces.metaspace = SpaceHandling::Prefix::kFirst;
    } else {
      spec.spaces.prefixed_by_normalizer = true;
    }
  }
  return absl::OkStatus();
}

absl::Status ReadSpecialIds(const GgufVocabulary& gguf, TokenizerFiles& files) {
  for (const auto& [key, role, id] : {std::tuple("bos_token_id", "bos_token", gguf.bos),
                                      {"eos_token_id", "eos_token", gguf.eos},
                                      {"unknown_token_id", "unk_token", gguf.unknown},
                                      {"padding_token_id", "pad_token", gguf.padding}}) {
    if (!id) continue;
    if (*id < 0 || *id >= std::ssize(gguf.tokens)) {
      return KeyError(key, "expected an id below ", gguf.tokens.size(), ", found ", *id);
    }
    files.token_names[role] = gguf.tokens[*id];
  }
  files.eos = gguf.eos;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TokenizerFiles> TokenizerFromGguf(const GgufVocabulary& gguf,
                                                 SampleChatRenderer render_sample_chat) {
  if (gguf.model != "gpt2" && gguf.model != "llama" && gguf.model != "gemma4") {
    return KeyError("model", R"(expected "gpt2", "llama" or "gemma4", found )",
                    Escaped(gguf.model));
  }
  if (gguf.remove_extra_whitespaces == true) {
    return KeyError("remove_extra_whitespaces", "expected false, found true");
  }
  RETURN_IF_ERROR(CheckTables(gguf));
  TokenizerFiles files = {.chat_template = gguf.chat_template, .tool_template = gguf.tool_template};
  RETURN_IF_ERROR(ReadSpecialIds(gguf, files));
  bool add_bos = true;
  if (gguf.model == "gpt2") {
    ASSIGN_OR_RETURN(add_bos, ReadByteLevel(gguf, files.spec));
  } else {
    RETURN_IF_ERROR(ReadSentencePiece(gguf, render_sample_chat, files));
  }
  if (files.spec.bpe.ids.empty()) return KeyError("tokens", "expected some of the normal type");
  if (gguf.add_bos.value_or(add_bos)) {
    if (!gguf.bos) return KeyError("bos_token_id", "expected one, as prompts start with a BOS");
    files.spec.bos = gguf.bos;
  }
  if (gguf.add_eos == true) {
    if (!gguf.eos) return KeyError("eos_token_id", "expected one, as add_eos_token is true");
    files.spec.closing_token = gguf.eos;
  }
  return files;
}

}  // namespace reprise
