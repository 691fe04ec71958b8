// Builds the one grammar that constrains an answer to the request's json_schema, regex or choices,
// and to its tools.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "engine/chat/prompt.h"
#include "engine/constraint/grammar_cache.h"
#include "engine/constraint/matcher.h"
#include "engine/tokenizer/vocabulary.h"

namespace reprise {

// A matcher for the first token after `prompt`, or none if the answer is unconstrained.
// `prompt` must have been encoded with `rules.tools`, and `regex` and `choices` must be UTF-8. This
// may compile a grammar, so do not call it on the engine's thread. Every error is INVALID_ARGUMENT,
// and begins with its field.
absl::StatusOr<std::optional<Matcher>> MatcherFor(const AnswerRules& rules, const Prompt& prompt,
                                                  const Vocabulary& vocabulary,
                                                  GrammarCache& cache);

// In a bare tool format, where calls need no opening mark, a document that meets json_schema may
// look like a call and yet break the tool's schema. For a request that allows both, returns a
// second matcher, which accepts an answer's tokens only while they form valid calls. It is dead
// if the text that the answer continues starts none. For any other request, returns none.
absl::StatusOr<std::optional<Matcher>> CallMatcherFor(const AnswerRules& rules,
                                                      const Prompt& prompt,
                                                      const Vocabulary& vocabulary,
                                                      GrammarCache& cache);

}  // namespace reprise
