// What a request's schema and tools allow its answer to be, as one grammar.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "engine/chat/prompt.h"
#include "engine/constraint/grammar_cache.h"
#include "engine/constraint/matcher.h"
#include "engine/tokenizer/vocabulary.h"

namespace reprise {

// A matcher at the start of the answer to `prompt`, or none if that answer is free. `prompt` was
// encoded with `rules.tools`. It may compile a grammar, so keep it off the engine's thread. Every
// error is INVALID_ARGUMENT, and names its field.
absl::StatusOr<std::optional<Matcher>> MatcherFor(const AnswerRules& rules, const Prompt& prompt,
                                                  const Vocabulary& vocabulary,
                                                  GrammarCache& cache);

// Where calls have no mark, a document under json_schema may look like one and yet break the tool's
// schema. For such a request, a matcher that takes an answer's tokens for as long as they may be
// true calls. For any other, none.
absl::StatusOr<std::optional<Matcher>> CallMatcherFor(const AnswerRules& rules,
                                                      const Prompt& prompt,
                                                      const Vocabulary& vocabulary,
                                                      GrammarCache& cache);

}  // namespace reprise
