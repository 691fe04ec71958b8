// A BPE tokenizer, byte-level or SentencePiece's: added tokens, normalization, splitting into
// words, merges.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/tokenizer/added_tokens.h"
#include "engine/tokenizer/bpe.h"
#include "engine/tokenizer/marked_text.h"
#include "engine/tokenizer/splitter.h"
#include "engine/tokenizer/vocabulary.h"

namespace reprise {

// SentencePiece writes a space as this character. It also puts one before a text (the prefix), so
// that the first word is tokenized like the others.
inline constexpr std::string_view kSpaceMark = "\u2581";
std::string UnmarkSpaces(std::string_view piece);

// Which stages of tokenizer.json's pipeline handle kSpaceMark. A byte-level tokenizer sets none.
struct SpaceHandling {
  enum class Prefix { kNever, kFirst, kAlways };

  bool marked_by_normalizer = false;  // The normalizer replaces spaces with kSpaceMark.
  // The normalizer prefixes each text between added tokens, even one that starts with a space.
  bool prefixed_by_normalizer = false;
  // Set if there is a Metaspace pre-tokenizer, which runs after all added tokens have been found.
  // It replaces spaces with kSpaceMark. It then prefixes the first text (kFirst) or each text
  // between added tokens (kAlways), unless that text already starts with kSpaceMark.
  std::optional<Prefix> metaspace;
  bool stripped_by_decoder = false;  // Decoding drops a text's first space, as being the prefix.
};

// Describes a tokenizer, independently of the file format that it was read from.
struct TokenizerSpec {
  Vocabulary vocabulary;  // Need not hold the added tokens.
  Bpe::Spec bpe;
  std::vector<AddedToken> added_tokens;  // If two have the same id, the later one wins.
  bool nfc = false;
  SpaceHandling spaces;
  std::vector<Splitter> splitters;
  std::optional<int32_t> bos;            // The token that a raw prompt starts with.
  std::optional<int32_t> closing_token;  // The token that a text to be embedded ends with.
};

// Immutable, so any number of threads may use one at once.
class Tokenizer {
 public:
  static absl::StatusOr<std::unique_ptr<const Tokenizer>> Create(TokenizerSpec spec);

  // Adds no BOS.
  absl::StatusOr<std::vector<int32_t>> Encode(const MarkedText& text) const;

  // Refuses a text that is far too long for a context of `context` tokens, in time proportional to
  // the context and not to the text. Returns OUT_OF_RANGE if a prefix of `text` already has 2 *
  // `context` tokens. The rest of the text could change only the tokens of the word that the prefix
  // ends in, so the factor of two is an ample margin.
  absl::Status RefuseIfFarTooLong(const MarkedText& text, int context) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  std::optional<int32_t> bos() const { return bos_; }
  std::optional<int32_t> closing_token() const { return closing_token_; }
  const SpaceHandling& spaces() const { return spaces_; }

 private:
  Tokenizer(TokenizerSpec spec, Bpe bpe);

  // Normalizes without adding SentencePiece's prefix. So a text may be normalized in parts, or
  // twice.
  std::string Normalize(std::string_view text) const;
  // The stages of Encode, which append to `tokens`. EncodeGap and EncodeNormalized take text in
  // which no token of verbatim_ is left. EncodeWords takes text with no added token at all.
  absl::Status EncodeGap(const MarkedText& text, std::vector<int32_t>& tokens) const;
  absl::Status EncodeNormalized(const MarkedText& text, std::vector<int32_t>& tokens) const;
  absl::Status EncodeWords(const MarkedText& text, std::vector<int32_t>& tokens) const;

  Vocabulary vocabulary_;
  AddedTokens verbatim_;     // Matched before normalization.
  AddedTokens normalized_;   // Matched after normalization.
  bool has_lstrip_ = false;  // Whether any added token has `lstrip` set.
  bool nfc_;
  SpaceHandling spaces_;
  std::vector<Splitter> splitters_;
  Bpe bpe_;
  std::optional<int32_t> bos_;
  std::optional<int32_t> closing_token_;
};

}  // namespace reprise
