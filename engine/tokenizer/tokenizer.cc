#include "engine/tokenizer/tokenizer.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_replace.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/tokenizer/nfc.h"

namespace reprise {
namespace {

// Appends the added tokens in `text`, and has `encode_gap` append the tokens between them.
template <typename Encode>
absl::Status EncodeAround(const AddedTokens& added, const MarkedText& text,
                          std::vector<int32_t>& tokens, const Encode& encode_gap) {
  size_t done = 0;
  while (const std::optional<AddedTokens::Match> match = added.Find(text, done)) {
    RETURN_IF_ERROR(encode_gap(text.Slice(done, match->begin)));
    tokens.push_back(match->id);
    done = match->end;
  }
  return encode_gap(text.Slice(done, text.size()));
}

std::string MarkSpaces(const std::string& text) {
  return absl::StrReplaceAll(text, {{" ", Cat(kSpaceMark)}});
}

void KeepLastOfEachId(std::vector<AddedToken>& tokens) {
  std::map<int32_t, AddedToken> by_id;
  for (const AddedToken& token : tokens) by_id[token.id] = token;
  tokens.clear();
  for (auto& [id, token] : by_id) tokens.push_back(std::move(token));
}

}  // namespace

std::string UnmarkSpaces(std::string_view piece) {
  return absl::StrReplaceAll(Cat(piece), {{Cat(kSpaceMark), " "}});
}

absl::StatusOr<std::unique_ptr<const Tokenizer>> Tokenizer::Create(TokenizerSpec spec) {
  KeepLastOfEachId(spec.added_tokens);
  ClassifyAddedTokens(spec.added_tokens);
  ASSIGN_OR_RETURN(Bpe bpe, Bpe::Create(std::move(spec.bpe), spec.added_tokens));
  std::unique_ptr<const Tokenizer> tokenizer(new Tokenizer(std::move(spec), std::move(bpe)));
  const int32_t size = tokenizer->vocabulary().size();
  if (tokenizer->closing_token() >= size) {
    return InvalidArgument("the id of the token that closes a text is ",
                           *tokenizer->closing_token(), ", but there are only ", size, " tokens");
  }
  if (tokenizer->bos() >= size) {
    return InvalidArgument("the BOS token's id is ", *tokenizer->bos(), ", but there are only ",
                           size, " tokens");
  }
  return tokenizer;
}

Tokenizer::Tokenizer(TokenizerSpec spec, Bpe bpe)
    : vocabulary_(std::move(spec.vocabulary)),
      nfc_(spec.nfc),
      spaces_(spec.spaces),
      splitters_(std::move(spec.splitters)),
      bpe_(std::move(bpe)),
      bos_(spec.bos),
      closing_token_(spec.closing_token) {
  const bool has_marks = spaces_.marked_by_normalizer || spaces_.metaspace;
  for (AddedToken& token : spec.added_tokens) {
    vocabulary_.Set(token.id, has_marks && !token.special ? UnmarkSpaces(token.name) : token.name,
                    token.special);
    if (!token.is_text) vocabulary_.MarkAdded(token.id);
    if (token.normalized) {
      token.name = Cat(spaces_.prefixed_by_normalizer ? kSpaceMark : "", Normalize(token.name));
    }
    has_lstrip_ |= token.lstrip;
    AddedTokens& tokens = token.normalized ? normalized_ : verbatim_;
    tokens.Insert(std::move(token));
  }
}

std::string Tokenizer::Normalize(std::string_view text) const {
  std::string normal = nfc_ ? ToNfc(text) : std::string(text);
  if (spaces_.marked_by_normalizer) normal = MarkSpaces(normal);
  return normal;
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(const MarkedText& text) const {
  std::vector<int32_t> tokens;
  RETURN_IF_ERROR(EncodeAround(verbatim_, text, tokens,
                               [&](const MarkedText& gap) { return EncodeGap(gap, tokens); }));
  return tokens;
}

absl::Status Tokenizer::RefuseIfFarTooLong(const MarkedText& text, int context) const {
  // Encodes prefixes of doubling length. A text shorter than twice the first prefix is not checked:
  // it is quick to encode whole, or likely to fit.
  const size_t first_prefix_bytes = std::max(size_t{256} << 10, size_t{8} * context);
  for (size_t bytes = first_prefix_bytes; 2 * bytes <= text.size(); bytes *= 2) {
    size_t end = bytes;
    while (IsContinuationByte(text.view()[end])) --end;
    if (has_lstrip_) end -= TrailingBytes(text.view().substr(0, end), IsWhiteSpace);
    ASSIGN_OR_RETURN(const std::vector<int32_t> tokens, Encode(text.Slice(0, end)));
    if (std::ssize(tokens) / 2 < context) continue;
    return absl::OutOfRangeError(
        Cat(tokens.size(), " tokens in the first ", end, " of its ", text.size(), " bytes"));
  }
  return absl::OkStatus();
}

absl::Status Tokenizer::EncodeGap(const MarkedText& text, std::vector<int32_t>& tokens) const {
  MarkedText whole(spaces_.prefixed_by_normalizer && text.size() > 0 ? kSpaceMark : "");
  whole.Append(text);
  return normalized_.empty() ? EncodeWords(whole, tokens) : EncodeNormalized(whole, tokens);
}

absl::Status Tokenizer::EncodeNormalized(const MarkedText& text,
                                         std::vector<int32_t>& tokens) const {
  // Normalizes each run of one origin separately, to keep the origins. EncodeWords normalizes
  // again, which composes any character that spans two runs.
  MarkedText normal;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = text.RunEnd(begin);
    normal.Append(Normalize(text.view().substr(begin, end - begin)), text.origin(begin));
  }
  return EncodeAround(normalized_, normal, tokens,
                      [&](const MarkedText& gap) { return EncodeWords(gap, tokens); });
}

absl::Status Tokenizer::EncodeWords(const MarkedText& text, std::vector<int32_t>& tokens) const {
  if (text.size() == 0) return absl::OkStatus();
  std::string normal = Normalize(text.view());
  if (spaces_.metaspace) {
    normal = MarkSpaces(normal);
    const bool wants_prefix =
        spaces_.metaspace == SpaceHandling::Prefix::kAlways ||
        (spaces_.metaspace == SpaceHandling::Prefix::kFirst && tokens.empty());
    if (wants_prefix && !normal.starts_with(kSpaceMark)) normal.insert(0, kSpaceMark);
  }
  std::vector<std::string_view> words = {normal};
  for (const Splitter& splitter : splitters_) {
    ASSIGN_OR_RETURN(words, splitter.Split(words));
  }
  for (const std::string_view word : words) bpe_.Encode(word, tokens);
  return absl::OkStatus();
}

}  // namespace reprise
