// A trie of tokens by their bytes, so that rejecting one prefix rejects all tokens that start with
// it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace reprise::constraint {

class TokenTrie {
 public:
  static constexpr int32_t kNoToken = -1;

  struct Branch {
    // The token that ends at this branch. Other tokens with the same bytes get sibling branches.
    int32_t token = kNoToken;
    int32_t children_offset = 0;  // Relative to this branch.
    uint32_t child_count : 24 = 0;
    uint32_t byte : 8 = 0;

    std::span<const Branch> children() const { return {this + children_offset, child_count}; }
  };

  using Entry = std::pair<std::string_view, int32_t>;  // A token's bytes, never empty, and its id.

  TokenTrie() = default;
  // `entries` are sorted.
  explicit TokenTrie(std::span<const Entry> entries) { AddChildren(0, entries, 0); }

  std::span<const Branch> branches() const { return branches_[0].children(); }

 private:
  // Builds the subtree below `parent`. All `entries` share their first `length` bytes, and have
  // more.
  void AddChildren(size_t parent, std::span<const Entry> entries, size_t length);

  std::vector<Branch> branches_ = std::vector<Branch>(1);  // The root is first.
};

}  // namespace reprise::constraint
