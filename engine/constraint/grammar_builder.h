// Composes the grammar of an answer from text, tokens and JSON values.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/constraint/budget.h"
#include "engine/tokenizer/thinking_block.h"
#include "engine/tokenizer/vocabulary.h"

namespace reprise {

class Grammar;

// A part of a grammar. It may be used any number of times, with the builder that made it.
using Rule = int32_t;

// Text is matched by its bytes, however tokens divide them. An added token counts by its bytes too,
// except in JSON, where it is never allowed. A special token is never text.
class GrammarBuilder {
 public:
  enum class Root { kAnyValue, kObject };

  explicit GrammarBuilder(int64_t max_steps = constraint::Budget::kSteps);
  ~GrammarBuilder();

  Rule Literal(std::string_view bytes);
  // Any bytes, or none, that hold none of `without`.
  Rule Text(std::span<const std::string> without = {});
  // As much white space as JSON may have between two of its parts, or none.
  Rule Space();
  // That token and no other spelling of it. It may be special.
  Rule Token(int32_t token);

  Rule Sequence(const std::vector<Rule>& parts);
  Rule Choice(const std::vector<Rule>& options);
  Rule Optional(Rule rule);
  // Any number of times, or none.
  Rule Repeat(Rule rule);

  // A value that satisfies `schema`, with no white space around it. INVALID_ARGUMENT gives the path
  // in the schema, to which the caller adds the field. All of a builder's schemas share its limits.
  absl::StatusOr<Rule> Json(std::string_view schema, Root root = Root::kAnyValue);

  // An object that satisfies `schema`, but for the keywords that are malformed, cannot be enforced
  // or take too many steps. The grammar keeps their paths under `name`, for Matcher::Unchecked.
  absl::StatusOr<Rule> LenientJson(std::string_view schema, const std::string& name);

  // An answer that ends the thinking with no closing mark. It begins with `mark` and then one of
  // `cues`, and every text that `rest` matches begins with one of those.
  struct EarlyAnswer {
    std::string_view mark;
    std::span<const std::string_view> cues;
    Rule rest;  // After the mark.
  };

  // Whatever thinking `block` allows, as OutputDecoder reads it, and then `answer`. That should
  // begin with Space() or Text(), for the line breaks after the block and SentencePiece's space.
  Rule AfterThinking(const Vocabulary& vocabulary, ThinkingBlock block, Rule answer,
                     const std::optional<EarlyAnswer>& early = {});

  // Uses the builder up. INVALID_ARGUMENT if nothing matches `start`, or a limit was passed.
  absl::StatusOr<std::shared_ptr<const Grammar>> Build(Rule start) &&;
  // Whether compiling took more than `max_steps`. It may be asked after Build too.
  bool ran_out_of_steps() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

// Whether `text` is a whole answer.
bool Matches(const Grammar& grammar, std::string_view text);

}  // namespace reprise
