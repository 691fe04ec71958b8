// The tokenizer and chat template of models with random weights, which have no files.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/tokenizer/tokenizer_files.h"

namespace reprise {

// Ids 0 to 255 are bytes, 256 and 257 are <|im_start|> and <|im_end|> (the EOS), and each later id
// below `vocab_size` decodes to a made-up word.
absl::StatusOr<TokenizerFiles> BuiltInTokenizer(int32_t vocab_size);

}  // namespace reprise
