// Follows one answer through its grammar, and says which tokens may come next.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"

namespace reprise {

class Grammar;
class TokenIndex;
struct Position;

// A copy costs three shared pointers, and goes its own way. One thread uses a matcher at a time;
// any number of matchers may share a grammar and an index.
//
// Its work and memory have limits. Whether an answer passes one depends on the grammar and the
// tokens alone, and not on what any cache holds.
class Matcher {
 public:
  // For a token and the mask after it. A step is about 10 ns of work.
  static constexpr int64_t kMaxSteps = 20'000'000;
  // Besides the grammar.
  static constexpr int64_t kMaxBytes = 8 << 20;

  // At the start of an answer.
  Matcher(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> index);

  // Overwrites `mask`, which is laid out as in kernels/sampling.h and covers at least the
  // vocabulary. It allows just the tokens that Accept would take, so it depends on nothing but the
  // grammar and the tokens so far. After any of them the answer can still be completed.
  //
  // INVALID_ARGUMENT, with a mask of no use, if a limit is passed. Either way it adds to `*steps`
  // those that it really took, those that the last token did, and a guess at the next token's.
  absl::Status FillMask(std::span<uint32_t> mask, int64_t* steps = nullptr) const;

  // Moves past `token`, or returns false and stays. An end token is taken if MayEnd, and moves
  // nothing. A token that passes a limit is taken too, and is the last: the next mask fails.
  [[nodiscard]] bool Accept(int32_t token);

  // Whether the tokens so far are a whole answer.
  bool MayEnd() const;

  // The paths of the keywords that GrammarBuilder::LenientJson left out of the schema `name`.
  std::span<const std::string> Unchecked(const std::string& name) const;

  // Matchers that share a grammar have the same pointer, so that its bytes can be counted once.
  std::shared_ptr<const void> grammar() const { return grammar_; }
  int64_t grammar_bytes() const;

 private:
  void MoveTo(Position position, int64_t steps);

  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<const TokenIndex> index_;
  std::shared_ptr<const Position> position_;
  int64_t steps_to_position_ = 0;
  int64_t position_bytes_ = 0;
};

}  // namespace reprise
