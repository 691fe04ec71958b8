// Constrained decoding: a Matcher follows one answer through its grammar, and says which tokens may
// come next.
//
// How a schema becomes a mask. Once for each grammar, behind GrammarCache and GrammarBuilder:
//   1. schema/schema_reader.h parses the schema's text into `Schema` structs.
//   2. schema/logic_expander.h expands anyOf, not, $ref and the like into plain alternatives.
//   3. schema/json_compiler.h turns the alternatives into a `Grammar` (grammar.h): a graph whose
//      nodes read lexemes, such as strings and numbers. automata/ makes a lexeme's automaton.
// Then for each token, behind Matcher:
//   4. incremental_parser.h advances a `ParseState`, which has every parse of the answer so far.
//   5. mask.h finds the tokens that the state allows. token_index.h caches which tokens stay inside
//      the current lexeme, so that only the few that leave it have to be parsed.
// All five charge their work to a `Budget` (budget.h), because a schema is untrusted input.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace reprise {

class Grammar;
class TokenIndex;
struct ParseState;

// A copy is cheap (three shared pointers) and independent of the original. A matcher is for one
// thread at a time, but any number of matchers may share a grammar and an index.
//
// A matcher's work and memory are limited. Whether an answer exceeds a limit depends only on the
// grammar and the tokens, never on what is cached.
//
// A caller in a hurry passes an `allowance`, from which a method subtracts the steps of work that
// it really does. Once the allowance is negative the method gives up: its result means nothing, and
// the matcher is unchanged.
class Matcher {
 public:
  // The limit on accepting one token and making the next mask, in a Budget's steps of about 10 ns.
  static constexpr int64_t kMaxSteps = 20'000'000;
  // The limit on AcceptText.
  static constexpr int64_t kMaxTextSteps = 100'000'000;
  // The limit on the parse state's memory. The grammar does not count.
  static constexpr int64_t kMaxBytes = 8 << 20;

  // At the start of an answer.
  Matcher(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> index);

  // Overwrites `mask`, which is laid out as in kernels/sampling.h and covers at least the
  // vocabulary. It allows exactly the tokens that Accept would take, so it depends only on the
  // grammar and the tokens so far. After any allowed token the answer can still be completed.
  //
  // Returns INVALID_ARGUMENT, and an invalid mask, if a limit is exceeded.
  absl::Status FillMask(std::span<uint32_t> mask, int64_t* allowance = nullptr) const;

  // Advances past `token`, or returns false and changes nothing. An end token is accepted if
  // MayEnd(), and changes nothing. A token that exceeds a limit is accepted too, but the next
  // FillMask fails.
  [[nodiscard]] bool Accept(int32_t token, int64_t* allowance = nullptr);

  // Advances past `text` as if ordinary tokens had spelled it. If no answer starts like that, the
  // matcher is then dead. INVALID_ARGUMENT if a limit is exceeded.
  absl::Status AcceptText(std::string_view text);
  // A dead matcher accepts no token.
  bool is_dead() const;

  // Whether the tokens so far are a complete answer.
  bool MayEnd() const;

  // The paths of the keywords that GrammarBuilder::LenientJson left out of the schema `name`.
  std::span<const std::string> Unchecked(const std::string& name) const;

  // The set of constraint::Type that GrammarBuilder::XmlParameters allows for a parameter.
  uint8_t TypesOfParameter(const std::string& tool, const std::string& parameter) const;

  // Identifies the grammar, so that a caller can count the bytes of a shared grammar once.
  std::shared_ptr<const void> grammar() const { return grammar_; }
  int64_t grammar_bytes() const;

 private:
  void MoveTo(ParseState state, int64_t steps);

  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<const TokenIndex> index_;
  std::shared_ptr<const ParseState> state_;
  int64_t steps_to_state_ = 0;  // What accepting the last token cost.
  int64_t state_bytes_ = 0;
};

}  // namespace reprise
