#include "engine/constraint/token_trie.h"

namespace reprise::constraint {

void TokenTrie::AddChildren(size_t parent, std::span<const Entry> entries, size_t length) {
  const size_t first_child = branches_.size();
  std::vector<std::span<const Entry>> below;  // [child]
  for (size_t next = 0; next < entries.size();) {
    const auto& [bytes, token] = entries[next];
    Branch& child = branches_.emplace_back();
    child.byte = static_cast<uint8_t>(bytes[length]);
    if (bytes.size() == length + 1) {
      child.token = token;
      ++next;
    }
    const size_t begin = next;
    while (next < entries.size() && entries[next].first.size() > length + 1 &&
           entries[next].first[length] == bytes[length]) {
      ++next;
    }
    below.push_back(entries.subspan(begin, next - begin));
  }
  branches_[parent].children_offset = first_child - parent;
  branches_[parent].child_count = below.size();
  for (size_t i = 0; i < below.size(); ++i) {
    if (!below[i].empty()) AddChildren(first_child + i, below[i], length + 1);
  }
}

}  // namespace reprise::constraint
