// Renders a conversation up to the end of its last message's text, for the model to go on from.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "engine/chat/omissions.h"
#include "engine/chat/prompt.h"
#include "engine/tokenizer/marked_text.h"
#include "engine/tokenizer/vocabulary.h"

namespace reprise {

struct RenderedChat {
  MarkedText text;
  // Where in `text` the answer starts. That is the end, unless a message is continued.
  size_t answer_start = 0;
  // The message's text from there on, with any white space that the template trimmed before it.
  std::string continued_text;
};

// As in transformers, the message is rendered with a marker after its text, and cut there. Unlike
// there, the white space at the end of the text stays even if the template trims. A message with
// reasoning and no content goes on with its reasoning, if the template renders that in a thinking
// block. FAILED_PRECONDITION if the template changes the text. `render` must add no generation
// prompt.
absl::StatusOr<RenderedChat> RenderForContinuing(RenderFunction render,
                                                 std::span<const ChatMessage> messages,
                                                 std::span<const Tool> tools,
                                                 const ThinkingMarks& marks);

}  // namespace reprise
