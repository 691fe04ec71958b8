// Byte-pair encoding: from the bytes of one word to its tokens.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

namespace reprise {

class Bpe {
 public:
  using TokenIds = absl::flat_hash_map<std::string, int32_t>;  // By their bytes.

  // The tokens bytes[0, left_size) and bytes[left_size, end) become the token `bytes`.
  struct Merge {
    std::string bytes;
    size_t left_size;
  };

  // Earlier merges apply first. With `whole_words`, a word that is a token skips them.
  static absl::StatusOr<Bpe> Create(TokenIds ids, std::span<const Merge> merges, bool whole_words);

  // Appends the tokens of `word`, in O(n log n) time. A byte that has no token is left out, as
  // the tokenizer did when the model was trained.
  void Encode(std::string_view word, std::vector<int32_t>& tokens) const;

 private:
  struct Merged {
    int32_t rank;
    int32_t token;
  };

  Bpe() = default;
  const Merged* Find(int32_t left, int32_t right) const;

  std::array<int32_t, 256> byte_tokens_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merged> merges_;
  TokenIds whole_words_;
};

}  // namespace reprise
