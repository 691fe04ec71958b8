// A byte-level BPE tokenizer: added tokens, normalization, splitting into words, merges.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/text/added_tokens.h"
#include "engine/text/bpe.h"
#include "engine/text/marked_text.h"
#include "engine/text/splitter.h"
#include "engine/text/vocabulary.h"

namespace reprise {

// A tokenizer, apart from the format of the file that described it.
struct TokenizerSpec {
  Vocabulary vocabulary;  // Need not hold the added tokens.
  Bpe::TokenIds ids;
  std::vector<Bpe::Merge> merges;
  bool ignore_merges = false;            // A word that is a token is taken whole.
  std::vector<AddedToken> added_tokens;  // Of two with one id, the later counts.
  bool nfc = false;
  std::vector<Splitter> splitters;
  std::optional<int32_t> bos;  // The token that a raw prompt starts with.
};

// Immutable, so any number of threads may use one at once.
class Tokenizer {
 public:
  static absl::StatusOr<std::unique_ptr<const Tokenizer>> Create(TokenizerSpec spec);

  // Adds no BOS.
  absl::StatusOr<std::vector<int32_t>> Encode(const MarkedText& text) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  std::optional<int32_t> bos() const { return bos_; }

 private:
  Tokenizer(TokenizerSpec spec, Bpe bpe);

  std::string Normalize(std::string_view text) const;
  // These append to `tokens`. The first takes text with no verbatim_ token left in it, and the
  // second text with no added token at all.
  absl::Status EncodeNormalized(const MarkedText& text, std::vector<int32_t>& tokens) const;
  absl::Status EncodeWords(const MarkedText& text, std::vector<int32_t>& tokens) const;

  Vocabulary vocabulary_;
  AddedTokens verbatim_;
  AddedTokens normalized_;
  bool nfc_;
  std::vector<Splitter> splitters_;
  Bpe bpe_;
  std::optional<int32_t> bos_;
};

}  // namespace reprise
