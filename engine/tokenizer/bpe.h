// Byte-pair encoding: from the text of one word to its tokens.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/tokenizer/added_tokens.h"

namespace reprise {

class Bpe {
 public:
  using TokenIds = absl::flat_hash_map<std::string, int32_t>;  // By their bytes.

  // The tokens left() and right() become the token `bytes`.
  struct Merge {
    std::string bytes;
    size_t left_size;

    std::string_view left() const { return std::string_view(bytes).substr(0, left_size); }
    std::string_view right() const { return std::string_view(bytes).substr(left_size); }
  };

  // SentencePiece starts from a token for each character. These say what one without a token gets.
  struct Characters {
    bool byte_fallback = false;      // The tokens that NameOfByte names, if they all exist.
    std::optional<int32_t> unknown;  // Otherwise this.
    bool fuse_unknown = false;       // One for a whole run of such characters.
  };

  struct Spec {
    TokenIds ids;
    std::vector<Merge> merges;             // Earlier ones apply first.
    bool whole_words = false;              // A word that is a token skips the merges.
    std::optional<Characters> characters;  // If absent, a word starts as a token for each byte.
  };

  // Text that spells a special token never becomes it, but for the unknown one. Another added token
  // comes of text only if it is an ordinary one too, which merges make.
  static absl::StatusOr<Bpe> Create(Spec spec, std::span<const AddedToken> added);

  static std::string NameOfByte(uint8_t byte);

  // Appends the tokens of `word`, in O(n log n) time. What no token can stand for is left out, as
  // the tokenizer did when the model was trained.
  void Encode(std::string_view word, std::vector<int32_t>& tokens) const;

 private:
  struct Merged {
    int32_t rank;
    int32_t token;
  };

  Bpe() = default;
  // These two give the tokens of a word before any merge.
  void AppendBytes(std::string_view bytes, std::vector<int32_t>& tokens) const;
  void AppendCharacters(std::string_view word, const Characters& characters,
                        std::vector<int32_t>& tokens) const;
  void MergeFrom(size_t first, std::vector<int32_t>& tokens) const;
  const Merged* Find(int32_t left, int32_t right) const;

  std::array<int32_t, 256> byte_tokens_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merged> merges_;
  bool whole_words_ = false;
  std::optional<Characters> characters_;
  TokenIds ids_;  // Empty unless one of those two needs it.
};

}  // namespace reprise
