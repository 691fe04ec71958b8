// A set of texts that is never changed. A set with one more shares nearly all its memory with it,
// so every reading of an answer, and every token that a mask tries, can have its own.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace reprise::constraint {

class TextSet {
 public:
  // `text` is not in this set.
  TextSet With(std::string text) const;

  bool Contains(std::string_view text) const;
  bool AnyStartsWith(std::string_view prefix) const;

  bool empty() const { return size_ == 0; }
  int64_t size() const { return size_; }
  // With what it shares.
  int64_t bytes() const { return bytes_; }

 private:
  struct Branch;
  using Tree = std::shared_ptr<const Branch>;

  static std::shared_ptr<Branch> Insert(const Tree& tree, std::shared_ptr<Branch> leaf);
  // The first that is not before `text`, or null.
  const std::string* LowerBound(std::string_view text) const;

  Tree root_;
  int64_t size_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace reprise::constraint
