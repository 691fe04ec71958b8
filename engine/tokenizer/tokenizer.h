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

// SentencePiece writes a space as this, and puts one before a text so that its first word is like
// the others.
inline constexpr std::string_view kSpaceMark = "\u2581";
std::string UnmarkSpaces(std::string_view piece);

// Which steps of a tokenizer deal with those marks. In a byte-level one, none does.
struct Spaces {
  enum class Prefix { kNever, kFirst, kAlways };

  bool marked_by_normalizer = false;
  bool prefixed_by_normalizer = false;  // Each text between added tokens, however it starts.
  // Marks spaces after normalized added tokens are found, and gives a mark to the first text, or to
  // each, unless it starts with one.
  std::optional<Prefix> metaspace;
  bool stripped_by_decoder = false;  // One space at the start of a text is that prefix.
};

// A tokenizer, apart from the format of the file that described it.
struct TokenizerSpec {
  Vocabulary vocabulary;  // Need not hold the added tokens.
  Bpe::Spec bpe;
  std::vector<AddedToken> added_tokens;  // Of two with one id, the later counts.
  bool nfc = false;
  Spaces spaces;
  std::vector<Splitter> splitters;
  std::optional<int32_t> bos;  // The token that a raw prompt starts with.
};

// Immutable, so any number of threads may use one at once.
class Tokenizer {
 public:
  static absl::StatusOr<std::unique_ptr<const Tokenizer>> Create(TokenizerSpec spec);

  // Adds no BOS.
  absl::StatusOr<std::vector<int32_t>> Encode(const MarkedText& text) const;

  // OUT_OF_RANGE if a long text's beginning alone has twice the tokens that `context` holds. It
  // takes time in proportion to the context, not to the text. More text can only change the tokens
  // of the word that the cut falls in, for which that margin is ample.
  absl::Status CheckBeginning(const MarkedText& text, int context) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  std::optional<int32_t> bos() const { return bos_; }
  const Spaces& spaces() const { return spaces_; }

 private:
  Tokenizer(TokenizerSpec spec, Bpe bpe);

  // All but the prefix, so it may be done in parts, and again.
  std::string Normalize(std::string_view text) const;
  // These append to `tokens`. The first two take text with no verbatim_ token left in it, and the
  // last text with no added token at all.
  absl::Status EncodeGap(const MarkedText& text, std::vector<int32_t>& tokens) const;
  absl::Status EncodeNormalized(const MarkedText& text, std::vector<int32_t>& tokens) const;
  absl::Status EncodeWords(const MarkedText& text, std::vector<int32_t>& tokens) const;

  Vocabulary vocabulary_;
  AddedTokens verbatim_;
  AddedTokens normalized_;
  bool has_lstrip_ = false;  // Whether an added token takes the white space before it.
  bool nfc_;
  Spaces spaces_;
  std::vector<Splitter> splitters_;
  Bpe bpe_;
  std::optional<int32_t> bos_;
};

}  // namespace reprise
