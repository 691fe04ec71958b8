// Codecs whose templates take tools: the small tokenizers of tests/tokenizer, with those in data/.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/chat/text_codec.h"

namespace reprise {

// What the marks of calls are in the vocabulary.
enum class Marks { kSpelled, kAdded, kSpecial };

// The text of data/NAME.jinja: "tagged" or "bare".
std::string ToolTemplate(std::string_view name);

// `source` is a template, by default the one called `name`. Only "tagged" has tokens for thinking.
std::unique_ptr<TextCodec> CodecFor(std::string_view name, Marks marks = Marks::kSpelled,
                                    std::string_view source = "");

// `text`, with the first `from` made `to`.
std::string Edited(std::string text, std::string_view from, std::string_view to);

}  // namespace reprise
