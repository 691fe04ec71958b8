// Finding the tokens that are matched by name, ahead of byte-pair encoding.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/tokenizer/marked_text.h"

namespace reprise {

struct AddedToken {
  static constexpr size_t kMaxNameBytes = 1024;  // Bounds the work of matching, for each byte.

  int32_t id = 0;
  std::string name;
  bool special = false;
  bool normalized = false;   // Matched after the text is normalized, not before.
  bool single_word = false;  // Not matched next to a letter, digit or underscore.
  bool lstrip = false;       // Takes the white space before it.
  bool rstrip = false;       // Takes the white space after it.
};

class AddedTokens {
 public:
  struct Match {
    size_t begin;
    size_t end;
    int32_t id;
  };

  void Insert(AddedToken token);
  bool empty() const { return tokens_.empty(); }

  // The leftmost, and then longest, name in the trusted parts of `text`, from byte `from` on.
  std::optional<Match> Find(const MarkedText& text, size_t from) const;

 private:
  const AddedToken* LongestAt(const MarkedText& text, size_t begin) const;

  // A trie whose root is node 0.
  absl::flat_hash_map<std::pair<int32_t, char>, int32_t> children_;
  absl::flat_hash_map<int32_t, AddedToken> tokens_;  // By the node at which the name ends.
};

}  // namespace reprise
