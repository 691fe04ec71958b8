// Codecs whose chat templates support tools: the small tokenizers of tests/tokenizer, with the
// templates in data/. The "tagged" template writes calls as Qwen does, "bare" as Llama 3 does,
// "xml" as Qwen3-Coder does, "mistral_list" and "mistral_named" as Mistral's older and newer models
// do, and "granite" as Granite 3 does. "smollm2" is the project's templates/smollm2-tools.jinja.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/chat/text_codec.h"

namespace reprise {

// How the vocabulary represents a mark such as <tool_call>: with several ordinary tokens, as one
// added token, or as one special token.
enum class CallMarks { kSpelled, kAdded, kSpecial };

// The text of the template `name`.
std::string ToolTemplate(std::string_view name);

// `name` selects the tokenizer and its marks. The template is `source`, or
// ToolTemplate(name) if that is empty. Only the tokenizer of "bare" has no tokens for the thinking
// marks.
std::unique_ptr<TextCodec> CodecWithTools(std::string_view name,
                                          CallMarks marks = CallMarks::kSpelled,
                                          std::string_view source = "");

std::string ReplaceFirst(std::string text, std::string_view from, std::string_view to);

}  // namespace reprise
