// A treap: a search tree by text, and a heap by a priority that looks random, which keeps it
// shallow. An insertion copies the path to its place.
#include "engine/constraint/text_set.h"

#include <utility>

#include "kernels/sampling.h"

namespace reprise::constraint {

struct TextSet::Branch {
  std::shared_ptr<const std::string> text;
  uint64_t priority = 0;
  Tree before, after;
};

TextSet TextSet::With(std::string text) const {
  constexpr int64_t kBytesPerText = 160;  // A branch, a string, and their allocations.
  TextSet larger;
  larger.size_ = size_ + 1;
  larger.bytes_ = bytes_ + kBytesPerText + text.size();
  Branch leaf = {std::make_shared<const std::string>(std::move(text)), MixBits(larger.size_)};
  larger.root_ = Insert(root_, std::make_shared<Branch>(std::move(leaf)));
  return larger;
}

std::shared_ptr<TextSet::Branch> TextSet::Insert(const Tree& tree, std::shared_ptr<Branch> leaf) {
  if (tree == nullptr) return leaf;
  const bool is_before = *leaf->text < *tree->text;
  const auto near = is_before ? &Branch::before : &Branch::after;
  const auto far = is_before ? &Branch::after : &Branch::before;
  auto parent = std::make_shared<Branch>(*tree);
  std::shared_ptr<Branch> child = Insert((*tree).*near, std::move(leaf));
  if (child->priority <= parent->priority) {
    (*parent).*near = std::move(child);
    return parent;
  }
  (*parent).*near = std::move((*child).*far);
  (*child).*far = std::move(parent);
  return child;
}

bool TextSet::Contains(std::string_view text) const {
  const std::string* found = LowerBound(text);
  return found != nullptr && *found == text;
}

bool TextSet::AnyStartsWith(std::string_view prefix) const {
  const std::string* found = LowerBound(prefix);
  return found != nullptr && found->starts_with(prefix);
}

const std::string* TextSet::LowerBound(std::string_view text) const {
  const std::string* found = nullptr;
  for (const Branch* branch = root_.get(); branch != nullptr;) {
    const bool is_before = *branch->text < text;
    if (!is_before) found = branch->text.get();
    branch = (is_before ? branch->after : branch->before).get();
  }
  return found;
}

}  // namespace reprise::constraint
