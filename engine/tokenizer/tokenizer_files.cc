#include "engine/tokenizer/tokenizer_files.h"

#include <algorithm>
#include <array>
#include <functional>
#include <set>
#include <span>
#include <utility>

#include "absl/strings/numbers.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/tokenizer/spelling.h"
#include "engine/tokenizer/tokenizer_file_names.h"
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

// Takes the entries of model.vocab and model.merges out of the document as they are parsed. As a
// tree they would need ten times the file's size, and most of the time of loading.
class TableReader {
 public:
  explicit TableReader(SpelledTables& tables) : tables_(tables) {}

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
    tables_.tokens.emplace_back(spelling, id);
    return absl::OkStatus();
  }

  absl::Status AddMerge(const Json& entry) {
    std::optional<Bpe::Merge> merge = ParseMerge(Text(entry));
    if (entry.is_array() && entry.size() == 2) {
      merge = {Cat(Text(entry[0]), Text(entry[1])), Text(entry[0]).size()};
    }
    if (!merge) return Unexpected(Cat("merge ", tables_.merges.size()), "two tokens", entry);
    tables_.merges.push_back(*std::move(merge));
    return absl::OkStatus();
  }

  SpelledTables& tables_;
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
  if (Type(model) != "BPE") return Unexpected("model", "BPE", model);
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = Field(model, key);
    if (!value.is_null() && value != "" && value != 0) {
      return Unexpected(Cat("model.", key), "null", value);
    }
  }
  if (!Field(model, "merges").is_array() || !Field(model, "merges").empty()) {
    return Unexpected("model.merges", "a list of strings or pairs", Field(model, "merges"));
  }
  spec.bpe.whole_words = Flag(model, "ignore_merges");
  return absl::OkStatus();
}

bool Replaces(const Json& step, std::string_view from, std::string_view to) {
  return Type(step) == "Replace" && Text(Field(Field(step, "pattern"), "String")) == from &&
         Text(Field(step, "content")) == to;
}

absl::Status ReadNormalizer(const Json& normalizer, bool is_byte_level, TokenizerSpec& spec) {
  for (const Json& step : Steps(normalizer, "normalizers")) {
    if (Type(step) == "NFC") {
      spec.nfc = true;
    } else if (is_byte_level) {
      return Unexpected("normalizer", "NFC or none", step);
    } else if (Replaces(step, " ", kSpaceMark)) {
      spec.spaces.marked_by_normalizer = true;
    } else if (Type(step) == "Prepend" && Text(Field(step, "prepend")) == kSpaceMark &&
               !spec.spaces.prefixed_by_normalizer) {
      spec.spaces.prefixed_by_normalizer = true;
    } else {
      return Unexpected("normalizer", "NFC, one Prepend of U+2581, or a Replace of spaces with it",
                        step);
    }
  }
  return absl::OkStatus();
}

absl::Status AddSplitter(std::string_view pattern, TokenizerSpec& spec) {
  ASSIGN_OR_RETURN(Splitter splitter, Splitter::Create(pattern));
  spec.splitters.push_back(std::move(splitter));
  return absl::OkStatus();
}

// Steps of the pre-tokenizer that only split.
absl::Status ReadSplits(std::span<const Json> steps, TokenizerSpec& spec) {
  for (const Json& step : steps) {
    std::string_view pattern = Text(Field(Field(step, "pattern"), "Regex"));
    if (Type(step) == "Digits") {
      pattern = Flag(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)";
    } else if (Type(step) != "Split") {
      return Unexpected("pre_tokenizer", "Split or Digits, before ByteLevel or after Metaspace",
                        step);
    } else if (pattern.empty() || Text(Field(step, "behavior")) != "Isolated" ||
               Flag(step, "invert")) {
      return InvalidArgument(
          "pre_tokenizer: a Split must have a Regex and the behavior Isolated, "
          "and not be inverted");
    }
    RETURN_IF_ERROR(AddSplitter(pattern, spec));
  }
  return absl::OkStatus();
}

// `steps` are the pre-tokenizer's, and end in ByteLevel.
absl::Status ReadByteLevel(const Json& root, std::span<const Json> steps, SpelledTables tables,
                           TokenizerSpec& spec) {
  RETURN_IF_ERROR(ReadSplits(steps.first(steps.size() - 1), spec));
  if (Flag(steps.back(), "add_prefix_space")) {
    return Unexpected("pre_tokenizer: add_prefix_space", "false", true);
  }
  if (Flag(steps.back(), "use_regex", true)) RETURN_IF_ERROR(AddSplitter(kGpt2Pattern, spec));
  for (const Json& step : Steps(Field(root, "decoder"), "decoders")) {
    if (Type(step) != "ByteLevel") return Unexpected("decoder", "ByteLevel", step);
  }
  RETURN_IF_ERROR(AddByteLevelTokens(std::move(tables), spec));
  // A byte that has no token is left out, so the model must not ask for something else.
  const Json& model = Field(root, "model");
  const bool asks = !Field(model, "unk_token").is_null() || Flag(model, "byte_fallback");
  for (int byte = 0; byte < 256 && asks; ++byte) {
    if (spec.bpe.ids.contains(std::string(1, byte))) continue;
    return InvalidArgument("model: expected no unk_token or byte_fallback, as byte ", byte,
                           " has no token");
  }
  return absl::OkStatus();
}

// Files from before there were schemes have only add_prefix_space.
absl::StatusOr<Spaces::Prefix> ReadMetaspace(const Json& step) {
  if (const Json& mark = Field(step, "replacement"); Text(mark) != kSpaceMark) {
    return Unexpected("Metaspace: replacement", "U+2581", mark);
  }
  const Json& scheme = Field(step, "prepend_scheme");
  if (Text(scheme) == "never" || !Flag(step, "add_prefix_space", true)) {
    return Spaces::Prefix::kNever;
  }
  if (Text(scheme) == "first") return Spaces::Prefix::kFirst;
  if (Text(scheme) == "always" || scheme.is_null()) return Spaces::Prefix::kAlways;
  return Unexpected("Metaspace: prepend_scheme", "first, always or never", scheme);
}

// The decoder must undo the marks. All that it may choose is whether to strip the prefix.
absl::Status ReadSentencePieceDecoder(const Json& decoder, Spaces& spaces) {
  bool is_fused = false;  // Until then, a step works on each token by itself.
  for (const Json& step : Steps(decoder, "decoders")) {
    const Json& start = Field(step, "start");
    if (Type(step) == "Fuse") {
      is_fused = true;
    } else if (Type(step) == "Metaspace") {
      ASSIGN_OR_RETURN(const Spaces::Prefix prefix, ReadMetaspace(step));
      spaces.stripped_by_decoder = prefix != Spaces::Prefix::kNever;
    } else if (Type(step) == "Strip" && is_fused && Text(Field(step, "content")) == " " &&
               (start == 0 || start == 1) && Field(step, "stop") == 0) {
      spaces.stripped_by_decoder |= start == 1;
    } else if (Type(step) != "ByteFallback" && !Replaces(step, kSpaceMark, " ")) {
      return Unexpected("decoder",
                        "Metaspace, a Replace of U+2581, ByteFallback, or Fuse and then a Strip of "
                        "the first space",
                        step);
    }
  }
  return absl::OkStatus();
}

// `steps` are the pre-tokenizer's.
absl::Status ReadSentencePiece(const Json& root, std::span<const Json> steps, SpelledTables tables,
                               TokenizerSpec& spec) {
  if (!steps.empty() && Type(steps.front()) == "Metaspace") {
    ASSIGN_OR_RETURN(spec.spaces.metaspace, ReadMetaspace(steps.front()));
    if (Flag(steps.front(), "split", true)) {
      RETURN_IF_ERROR(AddSplitter(Cat(kSpaceMark, "[^", kSpaceMark, "]*"), spec));
    }
    steps = steps.subspan(1);
  } else if (!spec.spaces.marked_by_normalizer) {
    return Unexpected("pre_tokenizer", "ByteLevel last, or Metaspace first",
                      Field(root, "pre_tokenizer"));
  }
  RETURN_IF_ERROR(ReadSplits(steps, spec));
  RETURN_IF_ERROR(ReadSentencePieceDecoder(Field(root, "decoder"), spec.spaces));
  const Json& model = Field(root, "model");
  if (spec.bpe.whole_words) return Unexpected("model.ignore_merges", "false", true);
  Bpe::Characters characters = {.byte_fallback = Flag(model, "byte_fallback"),
                                .fuse_unknown = Flag(model, "fuse_unk")};
  if (const Json& unknown = Field(model, "unk_token"); !unknown.is_null()) {
    const auto token = std::ranges::find_if(
        tables.tokens, [&](const auto& entry) { return entry.first == Text(unknown); });
    if (token == tables.tokens.end()) return Unexpected("model.unk_token", "a token", unknown);
    characters.unknown = token->second;
  }
  AddSentencePieces(std::move(tables), characters, spec);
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
  constexpr size_t kMaxNameBytes = AddedToken::kMaxNameBytes;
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

absl::Status ReadConfig(const Json& config, TokenizerFiles& files) {
  // Some models list added tokens here that their tokenizer.json lacks.
  for (const auto& entry : Field(config, "added_tokens_decoder").items()) {
    int64_t id = 0;
    const Json number = absl::SimpleAtoi(entry.key(), &id) ? Json(id) : Json(entry.key());
    RETURN_IF_ERROR(ReadAddedToken(entry.value(), number, files.spec));
  }
  // One template, or a list of named ones.
  for (const Json& entry : Field(config, "chat_template")) {
    const Json& source = Text(Field(entry, "name")) == "default" ? Field(entry, "template") : entry;
    if (source.is_string()) files.chat_template = Text(source);
    if (Text(Field(entry, "name")) == "tool_use") {
      files.tool_template = Text(Field(entry, "template"));
    }
  }
  return absl::OkStatus();
}

// A special token is given as its name, or as an object with its settings.
std::string_view NameOf(const Json& token) {
  return Text(token.is_object() ? Field(token, "content") : token);
}

// `settings` is tokenizer_config.json or special_tokens_map.json. A role that is in `roles` already
// keeps its token, even if that is null.
void CollectRoles(const Json& settings, std::map<std::string, const Json*>& roles) {
  for (const Json* object : {&settings, &Field(settings, "extra_special_tokens")}) {
    if (!object->is_object()) continue;
    for (const auto& entry : object->items()) {
      if (entry.key().ends_with("_token")) roles.try_emplace(entry.key(), &entry.value());
    }
  }
}

// Templates know a token by its role. As in transformers, one that is only in the model's
// vocabulary becomes a special token.
void ReadSpecialTokens(const Json& config, const Json& map, TokenizerFiles& files) {
  // A config with no added_tokens_decoder is from when special_tokens_map.json had the last word.
  const bool map_wins = !config.contains("added_tokens_decoder");
  std::map<std::string, const Json*> roles;
  CollectRoles(map_wins ? map : config, roles);
  CollectRoles(map_wins ? config : map, roles);

  TokenizerSpec& spec = files.spec;
  std::set<std::string> added;
  for (const AddedToken& token : spec.added_tokens) added.insert(token.name);
  const auto make_special = [&](const Json& token) {
    const std::string name(NameOf(token));
    const auto id = spec.bpe.ids.find(name);
    // Some models pad with a character such as "!", which must stay in their answers.
    if (name.size() < 2 || name.size() > AddedToken::kMaxNameBytes) return;
    if (id == spec.bpe.ids.end() || !added.insert(name).second) return;
    spec.added_tokens.push_back({.id = id->second,
                                 .name = name,
                                 .special = true,
                                 .normalized = Flag(token, "normalized"),
                                 .single_word = Flag(token, "single_word"),
                                 .lstrip = Flag(token, "lstrip"),
                                 .rstrip = Flag(token, "rstrip")});
  };
  for (const auto& [role, token] : roles) {
    if (!NameOf(*token).empty()) files.token_names[role] = NameOf(*token);
    make_special(*token);
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    const Json& list = Field(map_wins && map.contains(key) ? map : config, key);
    if (list.is_array()) std::ranges::for_each(list, make_special);
  }
}

// A link whose target is gone counts, so that reading it reports the fault.
bool IsPresent(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(path, error));
}

absl::StatusOr<Json> ReadJsonIfPresent(const std::filesystem::path& path) {
  if (IsPresent(path)) return ReadJsonObject(path);
  return Json::object();
}

absl::Status ReadTemplateFiles(const std::filesystem::path& folder, TokenizerFiles& files) {
  for (const char* name : {kChatTemplateFile, kDefaultTemplateFile}) {
    if (!IsPresent(folder / name)) continue;
    ASSIGN_OR_RETURN(files.chat_template, ReadFile(folder / name));
    files.tool_template.reset();  // The files take the place of all that the config has.
  }
  if (IsPresent(folder / kToolTemplateFile)) {
    ASSIGN_OR_RETURN(files.tool_template, ReadFile(folder / kToolTemplateFile));
  }
  return absl::OkStatus();
}

absl::StatusOr<TokenizerSpec> ParseTokenizerJson(std::string_view text) {
  SpelledTables tables;
  TableReader table_reader(tables);
  Json root;
  try {
    root = Json::parse(text, std::ref(table_reader));
  } catch (const Json::exception& error) {
    return InvalidArgument("not valid JSON: ", Excerpt(error.what(), 300));
  }
  TokenizerSpec spec;
  // A model of another kind fails in the tables too, but this says why.
  RETURN_IF_ERROR(ReadModel(Field(root, "model"), spec));
  RETURN_IF_ERROR(table_reader.status());
  if (tables.tokens.empty()) return InvalidArgument("model.vocab: no tokens");
  const std::span<const Json> steps = Steps(Field(root, "pre_tokenizer"), "pretokenizers");
  const bool is_byte_level = !steps.empty() && Type(steps.back()) == "ByteLevel";
  RETURN_IF_ERROR(ReadNormalizer(Field(root, "normalizer"), is_byte_level, spec));
  const auto read_kind = is_byte_level ? ReadByteLevel : ReadSentencePiece;
  RETURN_IF_ERROR(read_kind(root, steps, std::move(tables), spec));
  RETURN_IF_ERROR(ReadPostProcessor(Field(root, "post_processor"), spec));
  for (const Json& token : Field(root, "added_tokens")) {
    RETURN_IF_ERROR(ReadAddedToken(token, Field(token, "id"), spec));
  }
  return spec;
}

}  // namespace

absl::StatusOr<TokenizerFiles> ReadTokenizerFiles(const std::filesystem::path& folder) {
  const std::filesystem::path json_path = folder / kTokenizerFile;
  ASSIGN_OR_RETURN(const std::string json, ReadFile(json_path));
  absl::StatusOr<TokenizerSpec> spec = ParseTokenizerJson(json);
  RETURN_IF_ERROR(WithContext(spec.status(), json_path.string()));
  TokenizerFiles files = {.spec = *std::move(spec)};
  const std::filesystem::path config_path = folder / kTokenizerConfigFile;
  ASSIGN_OR_RETURN(const Json config, ReadJsonIfPresent(config_path));
  RETURN_IF_ERROR(WithContext(ReadConfig(config, files), config_path.string()));
  ASSIGN_OR_RETURN(const Json map, ReadJsonIfPresent(folder / kSpecialTokensFile));
  ReadSpecialTokens(config, map, files);
  RETURN_IF_ERROR(ReadTemplateFiles(folder, files));
  return files;
}

}  // namespace reprise
