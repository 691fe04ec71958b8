// The tokenizer and chat template of models with random weights, which have no files.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/tokenizer/tokenizer_files.h"

namespace reprise {

// TextCodec::BuiltIn describes the tokens.
absl::StatusOr<TokenizerFiles> BuiltInTokenizer(int32_t vocab_size);

}  // namespace reprise
