// Rebuilds, from a GGUF's vocabulary, the tokenizer of the folder that the file was made from.
#pragma once

#include "absl/status/statusor.h"
#include "engine/tokenizer/gguf_vocabulary.h"
#include "engine/tokenizer/marked_text.h"
#include "engine/tokenizer/tokenizer_files.h"

namespace reprise {

// Renders a short conversation with the chat template in `files`. A GGUF file leaves out one of
// SentencePiece's settings, which only the spaces in that text reveal.
using SampleChatRenderer = absl::StatusOr<MarkedText> (*)(const TokenizerFiles& files);

absl::StatusOr<TokenizerFiles> InterpretGguf(const GgufVocabulary& gguf,
                                             SampleChatRenderer render_sample_chat);

}  // namespace reprise
