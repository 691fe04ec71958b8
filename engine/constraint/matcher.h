// Follows one answer through its grammar, and says which tokens may come next.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace reprise {

class Grammar;
class TokenIndex;
struct Position;

// A copy costs three shared pointers, and goes its own way. One thread uses a matcher at a time;
// any number of matchers may share a grammar and an index.
class Matcher {
 public:
  // At the start of an answer.
  Matcher(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> index);

  // Overwrites `mask`, which is laid out as in kernels/sampling.h and covers at least the
  // vocabulary. It allows just the tokens that Accept would take, so it depends on nothing but the
  // grammar and the tokens so far. After any of them the answer can still be completed.
  void FillMask(std::span<uint32_t> mask) const;

  // Moves past `token`, or returns false and stays. An end token is taken if MayEnd, and moves
  // nothing.
  [[nodiscard]] bool Accept(int32_t token);

  // Whether the tokens so far are a whole answer.
  bool MayEnd() const;

  // The paths of the keywords that GrammarBuilder::LenientJson left out of the schema `name`.
  std::span<const std::string> Unchecked(const std::string& name) const;

 private:
  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<const TokenIndex> index_;
  std::shared_ptr<const Position> position_;
};

}  // namespace reprise
