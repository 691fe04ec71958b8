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
  using TokenIds = absl::flat_hash_map<std::string, int32_t>;  // Keyed by the token's bytes.

  // The tokens left() and right() become the token `bytes`.
  struct Merge {
    std::string bytes;
    size_t left_size;

    std::string_view left() const { return std::string_view(bytes).substr(0, left_size); }
    std::string_view right() const { return std::string_view(bytes).substr(left_size); }
  };

  // SentencePiece starts a word as one token per character. These settings say what becomes of a
  // character that has no token.
  struct Characters {
    bool byte_fallback = false;      // Use its bytes' tokens (see NameOfByte), if all exist.
    std::optional<int32_t> unknown;  // Failing that, use this token.
    bool fuse_unknown = false;       // A run of unknown characters gives one `unknown`.
  };

  struct Spec {
    TokenIds ids;
    std::vector<Merge> merges;             // Earlier ones apply first.
    bool whole_words = false;              // A word that is a token skips the merges.
    std::optional<Characters> characters;  // If absent, a word starts as a token for each byte.
  };

  // Encode never produces a special token of `added`, even from text that spells its name. The one
  // exception is the unknown token. Encode produces another added token only if it is also an
  // ordinary token that merges make.
  static absl::StatusOr<Bpe> Create(Spec spec, std::span<const AddedToken> added);

  // SentencePiece's name for the token of a single byte, such as <0x0A>.
  static std::string NameOfByte(uint8_t byte);

  // Appends the tokens of `word`, in O(n log n) time. Bytes that no token can represent are
  // dropped, as they were when the model was trained.
  void Encode(std::string_view word, std::vector<int32_t>& tokens) const;

 private:
  struct MergeResult {
    int32_t rank;
    int32_t token;
  };

  Bpe() = default;
  // AppendBytes and AppendCharacters append a word's initial tokens, before any merge.
  void AppendBytes(std::string_view bytes, std::vector<int32_t>& tokens) const;
  void AppendCharacters(std::string_view word, const Characters& characters,
                        std::vector<int32_t>& tokens) const;
  // Applies the merges to tokens[first, end), in place.
  void MergeFrom(size_t first, std::vector<int32_t>& tokens) const;
  const MergeResult* FindMerge(int32_t left, int32_t right) const;

  std::array<int32_t, 256> byte_tokens_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, MergeResult> merges_;
  bool whole_words_ = false;
  std::optional<Characters> characters_;
  TokenIds ids_;  // Empty unless whole_words_ or characters_ is set.
};

}  // namespace reprise
