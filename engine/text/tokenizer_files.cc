#include "engine/text/tokenizer_files.h"

#include <array>
#include <functional>
#include <span>
#include <utility>

#include "absl/strings/numbers.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/text/utf8.h"
#include "nlohmann/json.hpp"

namespace reprise {
namespace {

using Json = nlohmann::json;

// Null if `object` has no such field, or is no object.
const Json& Field(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

// Empty if `value` is no string.
std::string_view Text(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}

bool Flag(const Json& object, const char* key, bool absent = false) {
  const Json& value = Field(object, key);
  return value.is_boolean() ? value.get<bool>() : absent;
}

std::string_view Type(const Json& part) { return Text(Field(part, "type")); }

absl::Status Unexpected(std::string_view what, std::string_view expected, const Json& found) {
  const Json& shown = Type(found).empty() ? found : Field(found, "type");
  return InvalidArgument(
      what, ": expected ", expected, ", found ",
      shown.is_primitive() ? Excerpt(shown.dump()) : Cat("an ", shown.type_name()));
}

absl::StatusOr<int32_t> ReadId(std::string_view what, const Json& id) {
  if (id.is_number_integer() && id.get<uint64_t>() < Vocabulary::kMaxSize) return id.get<int32_t>();
  return Unexpected(what, Cat("a token id below ", Vocabulary::kMaxSize), id);
}

// Tokens are spelled with a printable character for each byte. Bytes that are printable in
// Latin-1 stand for themselves, and the others take the code points from 256 on.
std::optional<std::string> BytesOf(std::string_view spelling) {
  static constexpr auto kBytes = [] {
    std::array<int16_t, 256 + 68> bytes;
    bytes.fill(-1);
    for (int byte = 0, next = 256; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      bytes[printable ? byte : next++] = byte;
    }
    return bytes;
  }();
  std::string bytes;
  while (!spelling.empty()) {
    const size_t code_point = CodePoint(spelling);
    if (code_point >= kBytes.size() || kBytes[code_point] < 0) return std::nullopt;
    bytes += static_cast<char>(kBytes[code_point]);
    spelling.remove_prefix(code_point < 0x80 ? 1 : 2);
  }
  return bytes;
}

// Takes the entries of model.vocab and model.merges out of the document as they are parsed. As a
// tree they would need ten times the file's size, and most of the time of loading.
class TableReader {
 public:
  explicit TableReader(TokenizerSpec& spec) : spec_(spec) {}

  // The parser's callback. Returns whether the document keeps `value`.
  bool operator()(int depth, Json::parse_event_t event, Json& value) {
    if (event == Json::parse_event_t::key) {
      if (depth <= std::ssize(keys_)) keys_[depth - 1] = Text(value);
      return depth != 3 || !In("vocab");
    }
    const bool whole =
        event == Json::parse_event_t::value || event == Json::parse_event_t::array_end;
    if (!whole || depth != 3 || !(In("vocab") || In("merges"))) return true;
    if (status_.ok()) status_ = In("vocab") ? AddToken(keys_[2], value) : AddMerge(value);
    return false;
  }

  const absl::Status& status() const { return status_; }

 private:
  bool In(std::string_view table) const { return keys_[1] == table && keys_[0] == "model"; }

  absl::Status AddToken(const std::string& spelling, const Json& number) {
    ASSIGN_OR_RETURN(const int32_t id, ReadId("model.vocab", number));
    const std::optional<std::string> bytes = BytesOf(spelling);
    if (bytes) spec_.ids[*bytes] = id;  // Otherwise only its name, as an added token, gives it.
    spec_.vocabulary.Set(id, bytes.value_or(spelling));
    return absl::OkStatus();
  }

  absl::Status AddMerge(const Json& merge) {
    std::optional<std::string> left;
    std::optional<std::string> right;
    if (merge.is_array() && merge.size() == 2) {
      left = BytesOf(Text(merge[0]));
      right = BytesOf(Text(merge[1]));
    } else if (const size_t space = Text(merge).find(' '); space != std::string_view::npos) {
      left = BytesOf(Text(merge).substr(0, space));
      right = BytesOf(Text(merge).substr(space + 1));
    }
    if (!left || !right) {
      return Unexpected(Cat("merge ", spec_.merges.size()), "two byte-level tokens", merge);
    }
    spec_.merges.push_back({*left + *right, left->size()});
    return absl::OkStatus();
  }

  TokenizerSpec& spec_;
  std::array<std::string, 3> keys_;  // The latest key at each depth.
  absl::Status status_;
};

// A stage of the pipeline is null, one step, or a Sequence of steps under `key`.
std::span<const Json> Steps(const Json& stage, const char* key) {
  if (stage.is_null()) return {};
  const Json& steps = Field(stage, key);
  if (Type(stage) == "Sequence" && steps.is_array()) return steps.get_ref<const Json::array_t&>();
  return {&stage, 1};
}

absl::Status ReadModel(const Json& model, TokenizerSpec& spec) {
  if (Type(model) != "BPE") return Unexpected("model", "byte-level BPE", model);
  if (Flag(model, "byte_fallback")) {
    return InvalidArgument("model: expected byte-level BPE, found SentencePiece's (byte_fallback)");
  }
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = Field(model, key);
    if (!value.is_null() && value != "" && value != 0) {
      return Unexpected(Cat("model.", key), "null", value);
    }
  }
  if (!Field(model, "merges").is_array() || !Field(model, "merges").empty()) {
    return Unexpected("model.merges", "a list of strings or pairs", Field(model, "merges"));
  }
  spec.ignore_merges = Flag(model, "ignore_merges");
  return absl::OkStatus();
}

// A byte that has no token is left out, so the model must not ask for something else.
absl::Status CheckVocabulary(const Json& model, const TokenizerSpec& spec) {
  if (spec.ids.empty()) return InvalidArgument("model.vocab: no tokens");
  const Json& unknown = Field(model, "unk_token");
  for (int byte = 0; byte < 256 && !unknown.is_null(); ++byte) {
    if (spec.ids.contains(std::string(1, byte))) continue;
    return Unexpected("model.unk_token", "null, as some bytes have no token", unknown);
  }
  return absl::OkStatus();
}

absl::Status ReadNormalizer(const Json& normalizer, TokenizerSpec& spec) {
  for (const Json& step : Steps(normalizer, "normalizers")) {
    if (Type(step) != "NFC") return Unexpected("normalizer", "NFC or none", step);
    spec.nfc = true;
  }
  return absl::OkStatus();
}

// The pattern by which a step of the pre-tokenizer splits. Empty if it splits nothing.
absl::StatusOr<std::string_view> PatternOf(const Json& step, bool last) {
  if (last) {
    if (Type(step) != "ByteLevel") return Unexpected("pre_tokenizer", "ByteLevel last", step);
    if (Flag(step, "add_prefix_space")) {
      return Unexpected("pre_tokenizer: add_prefix_space", "false", true);
    }
    if (!Flag(step, "use_regex", true)) return "";
    return R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  }
  if (Type(step) == "Digits") return Flag(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)";
  if (Type(step) != "Split") return Unexpected("pre_tokenizer", "Split or Digits", step);
  const std::string_view pattern = Text(Field(Field(step, "pattern"), "Regex"));
  if (pattern.empty() || Text(Field(step, "behavior")) != "Isolated" || Flag(step, "invert")) {
    return InvalidArgument(
        "pre_tokenizer: a Split must have a Regex and the behavior Isolated, "
        "and not be inverted");
  }
  return pattern;
}

absl::Status ReadPreTokenizer(const Json& pre_tokenizer, TokenizerSpec& spec) {
  const std::span<const Json> steps = Steps(pre_tokenizer, "pretokenizers");
  if (steps.empty()) return Unexpected("pre_tokenizer", "ByteLevel", pre_tokenizer);
  for (const Json& step : steps) {
    ASSIGN_OR_RETURN(const std::string_view pattern, PatternOf(step, &step == &steps.back()));
    if (pattern.empty()) continue;
    ASSIGN_OR_RETURN(Splitter splitter, Splitter::Create(pattern));
    spec.splitters.push_back(std::move(splitter));
  }
  return absl::OkStatus();
}

absl::Status ReadPostProcessor(const Json& post_processor, TokenizerSpec& spec) {
  for (const Json& step : Steps(post_processor, "processors")) {
    if (Type(step) == "ByteLevel") continue;  // It only adjusts offsets.
    if (Type(step) != "TemplateProcessing") {
      return Unexpected("post_processor", "TemplateProcessing or ByteLevel", step);
    }
    const Json& parts = Field(step, "single");
    if (!parts.is_array() || parts.empty() || parts.size() > 2 ||
        !parts.back().contains("Sequence")) {
      return InvalidArgument("post_processor: it may put a BOS before the text, and nothing else");
    }
    if (parts.size() == 1) continue;
    const std::string name(Text(Field(Field(parts[0], "SpecialToken"), "id")));
    const Json& ids = Field(Field(Field(step, "special_tokens"), name.c_str()), "ids");
    ASSIGN_OR_RETURN(spec.bos,
                     ReadId("post_processor", ids.is_array() && ids.size() == 1 ? ids[0] : ids));
  }
  return absl::OkStatus();
}

absl::Status ReadAddedToken(const Json& token, const Json& number, TokenizerSpec& spec) {
  constexpr size_t kMaxNameBytes = 1024;  // Bounds the work of matching, for each byte of text.
  const Json& name = Field(token, "content");
  if (Text(name).empty() || Text(name).size() > kMaxNameBytes) {
    return Unexpected("an added token's content", Cat("1 to ", kMaxNameBytes, " bytes"), name);
  }
  ASSIGN_OR_RETURN(const int32_t id, ReadId(Cat("added token ", Excerpt(Text(name))), number));
  spec.added_tokens.push_back({.id = id,
                               .name = std::string(Text(name)),
                               .special = Flag(token, "special"),
                               .normalized = Flag(token, "normalized", !Flag(token, "special")),
                               .single_word = Flag(token, "single_word"),
                               .lstrip = Flag(token, "lstrip"),
                               .rstrip = Flag(token, "rstrip")});
  return absl::OkStatus();
}

absl::Status ReadTokenizerJson(const std::string& text, TokenizerSpec& spec) {
  TableReader tables(spec);
  Json root;
  try {
    root = Json::parse(text, std::ref(tables));
  } catch (const Json::exception& error) {
    return InvalidArgument("not valid JSON: ", Excerpt(error.what(), 300));
  }
  // A tokenizer of another kind fails in the tables too, but these say why.
  RETURN_IF_ERROR(ReadModel(Field(root, "model"), spec));
  RETURN_IF_ERROR(ReadNormalizer(Field(root, "normalizer"), spec));
  RETURN_IF_ERROR(ReadPreTokenizer(Field(root, "pre_tokenizer"), spec));
  RETURN_IF_ERROR(ReadPostProcessor(Field(root, "post_processor"), spec));
  for (const Json& step : Steps(Field(root, "decoder"), "decoders")) {
    if (Type(step) != "ByteLevel") return Unexpected("decoder", "ByteLevel", step);
  }
  for (const Json& token : Field(root, "added_tokens")) {
    RETURN_IF_ERROR(ReadAddedToken(token, Field(token, "id"), spec));
  }
  RETURN_IF_ERROR(tables.status());
  return CheckVocabulary(Field(root, "model"), spec);
}

absl::Status ReadConfig(const Json& config, TokenizerFiles& files) {
  // Some models list added tokens here that their tokenizer.json lacks.
  for (const auto& entry : Field(config, "added_tokens_decoder").items()) {
    int64_t id = 0;
    const Json number = absl::SimpleAtoi(entry.key(), &id) ? Json(id) : Json(entry.key());
    RETURN_IF_ERROR(ReadAddedToken(entry.value(), number, files.spec));
  }
  for (const char* role : {"bos_token", "eos_token", "pad_token", "unk_token"}) {
    const Json& token = Field(config, role);
    const std::string_view name = Text(token.is_object() ? Field(token, "content") : token);
    if (!name.empty()) files.token_names[role] = name;
  }
  // One template, or a list of named ones.
  for (const Json& entry : Field(config, "chat_template")) {
    const Json& source = Text(Field(entry, "name")) == "default" ? Field(entry, "template") : entry;
    if (source.is_string()) files.chat_template = Text(source);
  }
  return absl::OkStatus();
}

// A link whose target is gone counts, so that reading it reports the fault.
bool IsPresent(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(path, error));
}

}  // namespace

absl::StatusOr<TokenizerFiles> ReadTokenizerFiles(const std::filesystem::path& folder) {
  TokenizerFiles files;
  const std::filesystem::path json_path = folder / "tokenizer.json";
  ASSIGN_OR_RETURN(const std::string json, ReadFile(json_path));
  RETURN_IF_ERROR(WithContext(ReadTokenizerJson(json, files.spec), json_path.string()));
  if (const auto path = folder / "tokenizer_config.json"; IsPresent(path)) {
    ASSIGN_OR_RETURN(const Json config, ReadJsonObject(path));
    RETURN_IF_ERROR(WithContext(ReadConfig(config, files), path.string()));
  }
  if (const auto path = folder / "chat_template.jinja"; IsPresent(path)) {
    ASSIGN_OR_RETURN(files.chat_template, ReadFile(path));
  }
  return files;
}

}  // namespace reprise
