// Guesses how a sequence continues, from its own tokens (n-gram lookup): what followed the last few
// tokens earlier will follow them again. That holds when a model quotes or edits its prompt, or
// repeats itself.
//
// The drafter scores its guess at every generated token, drafted or not. So it learns how far to
// trust a match, and notices when drafts would miss or hit again, without spending a row on them.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace reprise {

class NgramDrafter {
 public:
  // The most tokens that one CatchUp reads, so that a long prompt delays no step for long.
  static constexpr int kMaxTokensPerCall = 2048;

  // Reads the tokens that were added since the last call, in amortised constant time for each.
  // Returns whether it has read them all. Only then may Chance and Draft be called.
  bool CatchUp(std::span<const int32_t> tokens, int prompt_length);

  // The chance that token `index` of a draft is right, if those before it are.
  float Chance(int index) const;
  std::vector<int32_t> Draft(std::span<const int32_t> tokens, int length) const;

 private:
  void UpdateHitRate(bool hit);
  void IndexLastNgrams(std::span<const int32_t> tokens);

  // Maps the hash of an n-gram (1, 2, 4 or 8 tokens) to the position after its last occurrence.
  absl::flat_hash_map<uint32_t, int32_t> last_seen_;
  int read_ = 0;          // How many tokens CatchUp has read.
  int source_ = -1;       // The position of the earlier token that is the guess for the next one.
  int match_length_ = 0;  // How many tokens before source_ are known to equal the last tokens read.
  // How often the guess is right after a match of 0, 1, 2, 4, 8, and 16 or more tokens. The rates
  // start at about those of prose, and move towards those of this sequence.
  std::array<float, 6> hit_rates_ = {0, 0.1F, 0.3F, 0.55F, 0.75F, 0.88F};
};

}  // namespace reprise
