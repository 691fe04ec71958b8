// The grammar of a block of tool calls in the model's format. It must agree with CallReader: in
// every block that the grammar allows, CallReader has to find the same calls.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "engine/chat/prompt.h"
#include "engine/chat/tool_calls/tool_format.h"
#include "engine/constraint/grammar_builder.h"
#include "engine/tokenizer/vocabulary.h"

namespace reprise {

struct CallRules {
  Rule block;
  // What follows the opening mark of a block that starts inside the thinking. It starts with one of
  // CallCues, and is unset if there are none.
  std::optional<Rule> after_mark_in_thinking;
  bool several = false;  // Whether the answer may have more than one call.
};

// Compiles the schemas of the tools that may be called. An error names its field.
absl::StatusOr<CallRules> BuildCallRules(const ToolFormat& format, const AnswerRules& rules,
                                         const Vocabulary& vocabulary, GrammarBuilder& builder);

}  // namespace reprise
