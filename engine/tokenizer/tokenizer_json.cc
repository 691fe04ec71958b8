#include "engine/tokenizer/tokenizer_json.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/tokenizer/json_fields.h"
#include "engine/tokenizer/spelling.h"

namespace reprise {
namespace {

using json_fields::Field;
using json_fields::Flag;
using json_fields::Json;
using json_fields::Text;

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

// Collects the entries of model.vocab and model.merges as they are parsed, and keeps them out of
// the JSON tree. In the tree they would take ten times the file's size, and most of the loading
// time.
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

// The steps of one stage of the pipeline, such as the normalizer. A stage is null, a single step,
// or a Sequence that lists its steps under `key`.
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

// Reads the pre-tokenizer's Split and Digits steps.
absl::Status ReadSplits(std::span<const Json> steps, TokenizerSpec& spec) {
  for (const Json& step : steps) {
    // Gemma splits at spaces, of which its normalizer leaves none.
    if (spec.spaces.marked_by_normalizer && Type(step) == "Split" && !Flag(step, "invert") &&
        Text(Field(Field(step, "pattern"), "String")) == " ") {
      continue;
    }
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
  // Bpe drops a byte that has no token, so refuse a model that expects a fallback for one.
  const Json& model = Field(root, "model");
  const bool expects_fallback =
      !Field(model, "unk_token").is_null() || Flag(model, "byte_fallback");
  for (int byte = 0; byte < 256 && expects_fallback; ++byte) {
    if (spec.bpe.ids.contains(std::string(1, byte))) continue;
    return InvalidArgument("model: expected no unk_token or byte_fallback, as byte ", byte,
                           " has no token");
  }
  return absl::OkStatus();
}

// Older files have add_prefix_space and no prepend_scheme.
absl::StatusOr<SpaceHandling::Prefix> ReadMetaspace(const Json& step) {
  if (const Json& mark = Field(step, "replacement"); Text(mark) != kSpaceMark) {
    return Unexpected("Metaspace: replacement", "U+2581", mark);
  }
  const Json& scheme = Field(step, "prepend_scheme");
  if (Text(scheme) == "never" || !Flag(step, "add_prefix_space", true)) {
    return SpaceHandling::Prefix::kNever;
  }
  if (Text(scheme) == "first") return SpaceHandling::Prefix::kFirst;
  if (Text(scheme) == "always" || scheme.is_null()) return SpaceHandling::Prefix::kAlways;
  return Unexpected("Metaspace: prepend_scheme", "first, always or never", scheme);
}

// Accepts only decoders that turn kSpaceMark back into spaces, and records whether the decoder
// strips the prefix.
absl::Status ReadSentencePieceDecoder(const Json& decoder, SpaceHandling& spaces) {
  bool is_fused = false;  // Before Fuse, a Strip would apply to every token.
  for (const Json& step : Steps(decoder, "decoders")) {
    const Json& start = Field(step, "start");
    if (Type(step) == "Fuse") {
      is_fused = true;
    } else if (Type(step) == "Metaspace") {
      ASSIGN_OR_RETURN(const SpaceHandling::Prefix prefix, ReadMetaspace(step));
      spaces.stripped_by_decoder = prefix != SpaceHandling::Prefix::kNever;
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

absl::Status ReadTemplateProcessing(const Json& step, TokenizerSpec& spec) {
  const auto is_text = [](const Json& part) { return part.contains("Sequence"); };
  const Json& parts = Field(step, "single");
  const bool has_text = parts.is_array() && std::ranges::count_if(parts, is_text) == 1;
  const int64_t before = has_text ? std::ranges::find_if(parts, is_text) - parts.begin() : 0;
  if (!has_text || before > 1 || std::ssize(parts) - before > 2) {
    return InvalidArgument(
        "post_processor: it may put one token before the text and one after it, and nothing else");
  }
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    if (i == before) continue;
    const std::string name(Text(Field(Field(parts[i], "SpecialToken"), "id")));
    const Json& ids = Field(Field(Field(step, "special_tokens"), name.c_str()), "ids");
    ASSIGN_OR_RETURN(const int32_t id,
                     ReadId("post_processor", ids.is_array() && ids.size() == 1 ? ids[0] : ids));
    (i < before ? spec.bos : spec.closing_token) = id;
  }
  return absl::OkStatus();
}

absl::Status ReadPostProcessor(const Json& post_processor, TokenizerSpec& spec) {
  for (const Json& step : Steps(post_processor, "processors")) {
    if (Type(step) == "ByteLevel") continue;  // It only adjusts offsets.
    if (Type(step) != "TemplateProcessing") {
      return Unexpected("post_processor", "TemplateProcessing or ByteLevel", step);
    }
    RETURN_IF_ERROR(ReadTemplateProcessing(step, spec));
  }
  return absl::OkStatus();
}

}  // namespace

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
  // Checked first: a model that is not BPE also fails in table_reader, with a less useful error.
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

}  // namespace reprise
