// All the grammar work that one step needs for one answer, as a value that any thread can run: to
// follow the answer's latest tokens, and to make the masks for its next ones.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "engine/constraint/matcher.h"

namespace reprise {

// Limits an answer to what a grammar allows.
struct Constraint {
  Matcher matcher;
  int mask_words = 0;
  // Forbids no token. It follows the answer for as long as the answer could be a valid tool call
  // (CallMatcherFor in engine/chat/tool_calls/answer_grammar.h).
  std::optional<Matcher> call_matcher;
};

struct MaskJob {
  Constraint constraint;
  std::vector<int32_t> tokens;  // Those of the answer that `constraint` has yet to accept.
  std::vector<int32_t> draft;   // A guess at the tokens after them.
};

// The result of a MaskJob: a mask for the next token, and one for the token after each of `draft`.
struct Masks {
  Constraint constraint;  // Has accepted the job's tokens, and none of its draft.
  // An error if the first mask exceeds a matcher's limits. There are then no masks.
  absl::Status status;
  // The job's draft, cut where the grammar refuses it, where a mask fails, or where the masks have
  // taken kQuickMaskSteps. So an answer fails at the same token with drafts as without.
  std::vector<int32_t> draft;
  std::vector<uint32_t> words;       // [1 + draft, mask_words]
  std::vector<uint32_t> call_words;  // The same for `call_matcher`. Empty if there is none.
};

// About 2.5 ms, in a Budget's steps. An ordinary mask takes a hundredth of that.
inline constexpr int64_t kQuickMaskSteps = 250'000;

Masks MakeMasks(const MaskJob& job);
// Like MakeMasks, but gives up if it takes more than kQuickMaskSteps to get the first mask.
std::optional<Masks> MakeMasksIfQuick(const MaskJob& job);

}  // namespace reprise
