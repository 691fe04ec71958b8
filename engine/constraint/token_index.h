// A vocabulary, arranged to find quickly which tokens fit at a place in a lexeme.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/constraint/lexeme.h"
#include "engine/constraint/lru_cache.h"
#include "engine/constraint/token_trie.h"
#include "engine/tokenizer/vocabulary.h"
#include "kernels/sampling.h"

namespace reprise {
namespace constraint {

inline void Allow(std::span<uint32_t> mask, int32_t token) {
  mask[token / kMaskWordBits] |= uint32_t{1} << (token % kMaskWordBits);
}

// What the tokens do at one place in a lexeme, whatever surrounds that lexeme.
struct Fit {
  // The tokens that stay inside the lexeme are in any of these three.
  std::span<const uint32_t> plain_mask;  // The index owns it.
  std::vector<uint32_t> mask;
  std::vector<int32_t> tokens;
  // The branches at which longer tokens may leave it, in groups that have one byte.
  std::vector<std::vector<const TokenTrie::Branch*>> exits;
  // What working it out took, in a Budget's steps.
  int64_t steps = 0;

  void AllowInside(std::span<uint32_t> to) const;
  int64_t bytes() const;
};

}  // namespace constraint

// Any number of threads may use one at once.
class TokenIndex {
 public:
  enum class Use : uint8_t {
    kOrdinary,
    kAdded,   // May spell text, but not JSON.
    kOpaque,  // Spells nothing: it is special, empty or absurdly long.
    kEnd,
  };

  // Keeps its own copy of what it needs.
  TokenIndex(const Vocabulary& vocabulary, std::span<const int32_t> end_tokens);

  // It may be past the vocabulary, for an end token.
  int32_t size() const { return uses_.size(); }
  Use use(int32_t token) const { return uses_[token]; }
  // Empty unless the token is ordinary or added.
  std::string_view bytes(int32_t token) const {
    return std::string_view(bytes_).substr(begins_[token], begins_[token + 1] - begins_[token]);
  }
  std::span<const int32_t> end_tokens() const { return end_tokens_; }
  const constraint::TokenTrie& ordinary() const { return ordinary_; }
  const constraint::TokenTrie& added() const { return added_; }

  // A cursor at which every token does as it does at `cursor`. Many have the same.
  constraint::Cursor Typical(const constraint::Lexeme& lexeme,
                             const constraint::Cursor& cursor) const {
    return lexeme.Typical(cursor, longest_);
  }
  // For the ordinary tokens. LruCache results are kept, and one of those adds to `steps_saved`.
  std::shared_ptr<const constraint::Fit> FitAt(const constraint::Lexeme& lexeme,
                                               const constraint::Cursor& typical,
                                               int64_t& steps_saved) const;

 private:
  void BuildTries();
  constraint::Fit FindFit(const constraint::Lexeme& lexeme, const constraint::Cursor& cursor) const;

  std::vector<Use> uses_;       // [token]
  std::string bytes_;           // Of all tokens, in a row.
  std::vector<size_t> begins_;  // [token + 1], into bytes_.
  std::vector<int32_t> end_tokens_;
  int32_t longest_ = 0;

  constraint::TokenTrie ordinary_;
  constraint::TokenTrie added_;
  // The ordinary tokens again, split for strings. Nearly all hold only whole, plain characters, and
  // for each length there is a mask of those that have at most so many.
  std::map<int32_t, std::vector<uint32_t>> plain_up_to_;
  constraint::TokenTrie not_plain_;

  mutable constraint::LruCache<std::pair<uint64_t, constraint::Cursor>, constraint::Fit> fits_;
};

}  // namespace reprise
