// Codecs whose chat templates support tools: the small tokenizers of tests/tokenizer, with the
// templates in data/. The "tagged" template writes calls as Qwen does, and "bare" as Llama 3 does.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/chat/text_codec.h"

namespace reprise {

// How the vocabulary represents a mark such as <tool_call>: with several ordinary tokens, as one
// added token, or as one special token.
enum class CallMarks { kSpelled, kAdded, kSpecial };

// The text of data/NAME.jinja: "tagged" or "bare".
std::string ToolTemplate(std::string_view name);

// `name` is "tagged" or "bare", and selects the tokenizer. The template is `source`, or
// ToolTemplate(name) if that is empty. Only the tokenizer of "tagged" has tokens for the thinking
// marks.
std::unique_ptr<TextCodec> CodecWithTools(std::string_view name,
                                          CallMarks marks = CallMarks::kSpelled,
                                          std::string_view source = "");

std::string ReplaceFirst(std::string text, std::string_view from, std::string_view to);

}  // namespace reprise
