// Rebuilds a tokenizer from the keys of a GGUF file, so that it gives the same ids as the Hugging
// Face folder that the file was converted from.
#pragma once

#include "absl/status/statusor.h"
#include "engine/tokenizer/gguf_vocabulary.h"
#include "engine/tokenizer/marked_text.h"
#include "engine/tokenizer/tokenizer_files.h"

namespace reprise {

// Renders a short conversation with the chat template in `files`. A GGUF file does not say whether
// SentencePiece puts a space after each added token, so that is inferred from the rendered text.
using SampleChatRenderer = absl::StatusOr<MarkedText> (*)(const TokenizerFiles& files);

absl::StatusOr<TokenizerFiles> TokenizerFromGguf(const GgufVocabulary& gguf,
                                                 SampleChatRenderer render_sample_chat);

}  // namespace reprise
