// A persistent (immutable) set of strings. Adding one returns a new set that shares nearly all its
// memory with the old, so every parse path, and every token that a mask tries, can have its own.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace reprise::constraint {

class TextSet {
 public:
  // A set with `text` added. `text` must not be in this set already.
  TextSet With(std::string text) const;

  bool Contains(std::string_view text) const;
  bool AnyStartsWith(std::string_view prefix) const;

  bool empty() const { return size_ == 0; }
  int64_t size() const { return size_; }
  // Including the memory that is shared with other sets.
  int64_t bytes() const { return bytes_; }

 private:
  struct Branch;
  using Tree = std::shared_ptr<const Branch>;

  static std::shared_ptr<Branch> Insert(const Tree& tree, std::shared_ptr<Branch> leaf);
  // The least text that is not less than `text`, or null.
  const std::string* LowerBound(std::string_view text) const;

  Tree root_;
  int64_t size_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace reprise::constraint
