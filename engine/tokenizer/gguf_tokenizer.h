// Rebuilds, from a GGUF's vocabulary, the tokenizer of the folder that the file was made from.
#pragma once

#include "absl/status/statusor.h"
#include "engine/tokenizer/gguf_vocabulary.h"
#include "engine/tokenizer/tokenizer_files.h"

namespace reprise {

absl::StatusOr<TokenizerFiles> InterpretGguf(const GgufVocabulary& gguf);

}  // namespace reprise
